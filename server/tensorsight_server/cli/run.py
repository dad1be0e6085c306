"""Hands over to the launcher in a fresh interpreter, so that training shares nothing with the commands."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence


def launcher(arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-m", "tensorsight", *arguments]


def main(arguments: Sequence[str]) -> int:
    if os.name == "posix":  # the same process, so signals and the exit status are the script's own
        os.execv(sys.executable, launcher(arguments))
    with subprocess.Popen(launcher(arguments)) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends Ctrl+C to the script too
        return process.wait()
