"""Small projects that use configs, data files, trainers and environments. The real libraries are the judge.

A case starts with `=== name`, and each further file with `--- path`. `«wrong¦right»` is where its twins
differ, and `# error` marks the line on which the wrong one really fails and is reported. What `see(x)` is
given must be inferred exactly. After `# open`, a size or the dtype may be unknown; after `# unknown`, all.
"""

import re
import runpy
import sys
import traceback
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from tensorsight_server.ide.workspace import Workspace
from tensorsight_server.interp import analyze
from tensorsight_server.interp.library.gymnasium import ENVIRONMENTS
from tensorsight_server.values import Tensor

pytestmark = pytest.mark.filterwarnings("ignore")
PRELUDE = (
    "import os, torch, numpy as np, torch.nn as nn, torch.nn.functional as F; from pathlib import Path\n"
)
CHOICE = re.compile(r"«(.*?)¦(.*?)»", re.DOTALL)


def cases():
    for file in sorted((Path(__file__).parent / "projects").glob("*.txt")):
        for case in re.split(r"^=== ", file.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]:
            title, _, body = case.partition("\n")
            if "# error" in body:
                yield pytest.param(CHOICE.sub(r"\1", body), id=f"{file.stem}: {title}, wrong")
            yield pytest.param(CHOICE.sub(r"\2", body).replace("# error", ""), id=f"{file.stem}: {title}")


def write(folder, case):
    """An array file is given as the expression that makes it."""
    script, *parts = re.split(r"^--- (.*)\n", case, flags=re.MULTILINE)
    for name, text in [("main.py", PRELUDE + script), *zip(parts[::2], parts[1::2], strict=True)]:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npy":
            np.save(path, eval(text))
        elif path.suffix == ".npz":
            np.savez_compressed(path, **eval(text))
        else:
            path.write_text(text.rstrip() + "\n", encoding="utf-8")
    return folder / "main.py"


def run(main, monkeypatch):
    """What `see` got on each line, and the lines of the traceback if it fails."""
    seen, modules = {}, set(sys.modules)

    def see(value):
        seen.setdefault(sys._getframe(1).f_lineno, []).append((tuple(value.shape), str(value.dtype)))

    monkeypatch.chdir(main.parent)
    monkeypatch.syspath_prepend(main.parent)
    monkeypatch.setattr(sys, "argv", [str(main)])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    try:
        with torch.enable_grad():
            runpy.run_path(str(main), {"see": see}, "__main__")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        return seen, {frame.lineno: error for frame in frames if frame.filename == str(main)}
    finally:
        for name in set(sys.modules) - modules:
            if str(main.parent) in str(vars(sys.modules[name]).get("__file__")):
                del sys.modules[name]
    return seen, {}


def disagreement(inferred, shape, dtype, line):
    if not isinstance(inferred, Tensor) or inferred.dims is None:
        return None if "# unknown" in line else f"nothing is known: {inferred}"
    found = [*(size.value for size in inferred.dims), inferred.dtype and inferred.dtype.name]
    real, open_ = [*shape, dtype.removeprefix("torch.")], re.search("# (open|unknown)", line)
    fits = len(found) == len(real) and all(
        a == b or (a is None and open_) for a, b in zip(found, real, strict=True)
    )
    return None if fits else f"{found} is inferred for {real}"


@pytest.mark.parametrize("case", cases())
def test_inference_agrees_with_the_real_libraries(case, tmp_path, monkeypatch):
    main = write(tmp_path, case)
    workspace, lines = Workspace([tmp_path]), ["", *main.read_text(encoding="utf-8").split("\n")]
    analysis = analyze(workspace.project, main, strict=True)
    analyze(workspace.project, main, strict=True, only_reports=True)
    reported = [each.location.span.line for each in workspace.diagnostics(main)]
    seen, failed = run(main, monkeypatch)
    marked = [number for number, line in enumerate(lines) if "# error" in line]
    assert set(marked) <= failed.keys() if marked else not failed, failed
    assert reported == marked
    faults = {}
    for number, values in seen.items():
        start = lines[number].index("see(") + 4
        entries = [
            each for each in analysis.entries(lines=range(number, number + 1)) if each.span.column == start
        ]
        entry = max(entries, key=lambda each: each.span, default=None)
        inferred = [instance.value for instance in entry.instances] if entry else [None]
        for shape, dtype in values:
            found = [disagreement(each, shape, dtype, lines[number]) for each in inferred]
            if all(found):
                faults[lines[number].strip()] = found[0]
    assert not faults, "\n".join(map(str, faults.items()))


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_an_environment_has_the_spaces_and_rewards_that_are_listed(name):
    try:
        env = gymnasium.make(name)
    except (gymnasium.error.Error, ImportError) as error:
        pytest.skip(f"it is retired, or needs a simulator: {error}")
    known, spaces = ENVIRONMENTS[name], (env.observation_space, env.action_space)
    assert [getattr(space, "n", space.shape) for space in spaces] == [known.observation, known.action]
    env.reset(seed=0)
    observation, reward, *_ = env.step(env.action_space.sample())
    assert isinstance(known.observation, int) or str(observation.dtype) == known.dtype.name
    assert known.reward.flavour == "either" or type(reward) is float
