"""Watches one planted NaN and prints what happened as JSON. `tensorsight doctor` runs this in a process."""

import contextlib
import io
import json
import os
import tempfile

import torch

import tensorsight
from tensorsight.trace import layout, open_run


def _plant_nan() -> bool:
    with tensorsight.watch() as watch:
        torch.nn.Linear(2, 2)(torch.ones(1, 2)).mul(0).log().sum().backward()
    source = open_run(watch.run_folder).nan_source
    return source is not None and source.op == "log" and source.reproduced


def _devices() -> list[str]:
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()) as messages:
        os.environ[layout.FOLDER_VARIABLE] = folder
        found = _plant_nan()
    ours = [line for line in messages.getvalue().splitlines() if line.startswith("tensorsight: ")]
    warnings = [line.removeprefix("tensorsight: ") for line in ours if "First NaN" not in line]
    print(
        json.dumps({"torch": torch.__version__, "devices": _devices(), "found": found, "warnings": warnings})
    )


if __name__ == "__main__":
    main()
