"""Half-typed code hands the models of libraries anything at all. None of them may crash."""

import random
import traceback

from tensorsight_server.interp import analyze
from tensorsight_server.interp.core.natives import NATIVES
from tests.interp.checking import MAIN, project_of

PACKAGES = (
    "torch.",
    "torchvision.",
    "numpy.",
    "sklearn.",
    "PIL.",
    "collections.deque",
    "collections.Counter",
    "random.",
    "itertools.",
)
PRELUDE = """
import collections, itertools, random, PIL, numpy, sklearn, torchvision
from missing import unknown
picture = PIL.Image.open("a.png")
"""
JUNK = [
    "unknown",
    "*unknown",
    "None",
    "True",
    "0",
    "-1",
    "3",
    "10**12",
    "0.5",
    "'RGB'",
    "()",
    "[]",
    "(2, 3)",
    "[0.5, 0.5]",
    "{}",
    "{'a': torch.ones(2)}",
    "torch.ones(())",
    "torch.ones(4, 3)",
    "torch.ones(3, 4, 5)",
    "torch.ones(unknown)",
    "np.ones((4, 3))",
    "[torch.ones(2)] * 3",
    "picture",
    "nn.Linear(3, 2)",
    "lambda *a: a[0]",
    "range(5000)",
]


def program(name, rng):
    def arguments():
        return ", ".join(rng.choices(JUNK, k=rng.choice([0, 1, 1, 1, 2, 2, 3])))

    uses = (
        f"made({arguments()})",
        "len(made)",
        "made[0]",
        "list(made)",
        "list(torch.utils.data.DataLoader(made, 2))",
    )
    return "\n".join([f"made = {name.removesuffix('.__init__')}({arguments()})", *uses])


def test_no_model_crashes():
    rng, crashes = random.Random(0), {}
    owners = {name.removesuffix(".__init__") for name in NATIVES if name.endswith(".__init__")}
    for name in NATIVES:
        is_method = name.rpartition(".")[0] in {
            *owners,
            "PIL.Image.Image",
            "torch.utils.hooks.RemovableHandle",
        }
        if name.startswith(PACKAGES) and ".v2." not in name and (name.endswith(".__init__") or not is_method):
            code = "\n".join(program(name, rng) for _ in range(6))
            try:
                analyze(project_of(PRELUDE + code), MAIN, strict=True)
            except Exception as crash:
                place = traceback.extract_tb(crash.__traceback__)[-1]
                crashes[f"{place.filename}:{place.lineno}"] = f"{name}: {crash!r}"
    assert not crashes, "\n".join(f"{place} {text}" for place, text in crashes.items())
