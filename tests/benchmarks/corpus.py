"""Real model code to read, and never to import. A folder of it comes from `pip install --no-deps --target
FOLDER timm vit-pytorch torchvision transformers mambapy conformer pytorch-tabnet`.
"""

CHECKED = (
    "timm/**/*.py",
    "vit_pytorch/**/*.py",
    "torchvision/models/**/*.py",
    "transformers/**/modeling_*.py",
)
EVERYTHING = (
    *CHECKED,
    "torchvision/**/*.py",
    "mambapy/**/*.py",
    "conformer/**/*.py",
    "pytorch_tabnet/**/*.py",
)


def files_in(folder, patterns):
    """Relative to the folder."""
    found = (file.relative_to(folder) for pattern in patterns for file in sorted(folder.glob(pattern)))
    return list(dict.fromkeys(found))
