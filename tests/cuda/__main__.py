"""Every test of an accelerator and the benchmark, on a real card: `python -m tests.cuda`.

It runs from a checkout, and needs only torch, NumPy and pytest.
"""

import os
import subprocess
import sys

import torch

from tests.local import ROOT

FOLDERS = ["cuda", "accelerator", "nan", "capture", "crash", "diff", "health", "sampling"]


def main():
    if not torch.cuda.is_available():
        return "there is no CUDA device, so nothing was tested or measured"
    sources = [str(ROOT), str(ROOT / "hooks"), str(ROOT / "server")]
    sys.path[:0] = sources
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sources), "TENSORSIGHT_TEST_DEVICE": "cuda"}
    # The project's own settings need the plug-ins of the other tests.
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-c",
        os.devnull,
        "--rootdir",
        ROOT,
        "--import-mode=importlib",
    ]
    runs = [subprocess.Popen([*pytest, ROOT / "tests" / name], env=settings) for name in FOLDERS]
    failures = [run.wait() for run in runs]
    from tests.benchmarks import overhead

    models = [f"--model={name}" for name in ("transformer", "CNN", "MLP")]
    results = overhead.main(["--device=cuda", "--tool=No watching", "--tool=tensorsight", *models])
    print(f"\nOn {torch.cuda.get_device_name()}:")
    for name, target in overhead.TARGETS_ON_ACCELERATOR.items():
        _, ratio, _ = results[name]["tensorsight"]
        print(f"{name}: {ratio:.3f}x, against a target of {target:.2f}x")
        failures.append(ratio > target)
    return int(any(failures))


if __name__ == "__main__":
    sys.exit(main())
