"""The CUDA tests and the benchmark, from a checkout, with only torch and pytest: `python -m tests.cuda`."""

import os
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent


def main():
    if not torch.cuda.is_available():
        return "there is no CUDA device, so nothing was tested or measured"
    sys.path.insert(0, str(HERE.parent.parent / "hooks"))
    # The project's own settings need the plug-ins of the other tests.
    failure = pytest.main(
        [str(HERE), "-q", "-c", os.devnull, "--rootdir", str(HERE), "--import-mode=importlib"]
    )
    from tests.benchmarks import overhead

    overhead.main(["--device", "cuda"])
    return failure


if __name__ == "__main__":
    sys.exit(main())
