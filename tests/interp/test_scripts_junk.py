"""Half-typed code hands the models of libraries anything at all. None of them may crash."""

import random
import re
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
            "numpy.lib.npyio.NpzFile",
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


LIBRARIES = """
import accelerate, easydict, gymnasium, hydra, json, lightning, omegaconf, os, pandas, pathlib, yaml
import tomllib, transformers
frame, path = pandas.read_csv("a.csv", names=["a", "b"]), pathlib.Path("a.yaml")
config = omegaconf.OmegaConf.create({"a": "${b.0}", "b": [1, "${a}"], "c": {"_target_": "torch.nn.ReLU"}})
class Lit(lightning.LightningModule):
    def training_step(self, batch):
        return batch
"""
INSTANCES = {
    "pandas.DataFrame": "frame",
    "pandas.Series": "frame.a",
    "pandas.Index": "frame.columns",
    "pandas.Locator": "frame.iloc",
    "pathlib.Path": "path",
    "io.IOBase": "open(path)",
    "numpy.lib.npyio.NpzFile": "numpy.load('a.npz')",
    "omegaconf.DictConfig": "config.copy()",
    "omegaconf.ListConfig": "config.b.copy()",
    "easydict.EasyDict": "easydict.EasyDict(a=1)",
    "lightning.AttributeDict": "Lit().hparams",
    "lightning.LightningModule": "Lit()",
    "lightning.LightningDataModule": "lightning.LightningDataModule()",
    "lightning.Trainer": "lightning.Trainer()",
    "transformers.Trainer": "transformers.Trainer(Lit(), train_dataset=[{'batch': 1}])",
    "transformers.TrainingArguments": "transformers.TrainingArguments()",
    "<environment>": "gymnasium.make('CartPole-v1')",
    "<vector environment>": "gymnasium.make_vec('Pendulum-v1')",
}
MORE_JUNK = [
    *INSTANCES.values(),
    "'a'",
    "'a.yaml'",
    "'b.0'",
    "['a']",
    "slice(1, None)",
    "(0, slice(None))",
    "(1, 2, 3)",
]
KEYWORDS = (
    "dtype columns axis inplace header names usecols index_col overrides ignore resolve shape delimiter"
)


def test_no_model_of_a_projects_libraries_crashes():
    rng, crashes = random.Random(0), {}
    packages = (
        *re.findall(r"\w+", LIBRARIES.partition("frame")[0]),
        "<environment>",
        "<vector",
        "io.",
        "numpy.l",
    )
    for name in NATIVES:
        owner, _, method = name.rpartition(".")
        callee = f"{INSTANCES[owner]}.{method}" if owner in INSTANCES else name.removesuffix(".__init__")
        calls = []
        for _ in range(8 * name.startswith(packages)):
            given = rng.choices(rng.choice([JUNK, MORE_JUNK]), k=rng.choice([0, 1, 1, 1, 2, 2, 3]))
            given += [f"{rng.choice(KEYWORDS.split())}={rng.choice(MORE_JUNK + JUNK[2:])}"] * (
                rng.random() < 0.3
            )
            calls += [f"made = {callee}({', '.join(given)})", "len(made), list(made), made.values, made[0]"]
        try:
            if calls:
                analyze(
                    project_of(PRELUDE + LIBRARIES + "\n".join(calls), {"a.yaml": "a: 1"}), MAIN, strict=True
                )
        except Exception as crash:
            place = traceback.extract_tb(crash.__traceback__)[-1]
            crashes[f"{place.filename}:{place.lineno}"] = f"{name}: {crash!r}"
    assert not crashes, "\n".join(f"{place} {text}" for place, text in crashes.items())
