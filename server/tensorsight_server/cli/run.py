"""Hands over to the launcher in a fresh interpreter, so that training shares nothing with the commands."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

# Under `-m`, a file in the working directory could stand in for a module of ours. The launcher puts the
# script's folder into the first place of the path, which until then holds nothing.
_START = (
    "import sys; sys.path[:1] = [path or sys.executable for path in sys.path[:1]]; "
    "from tensorsight.launcher import main; sys.exit(main(sys.argv[1:], 'tensorsight run'))"
)


def launcher(arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-c", _START, *arguments]


def main(arguments: Sequence[str]) -> int:
    if os.name == "posix":  # the same process, so signals and the exit status are the script's own
        os.execv(sys.executable, launcher(arguments))
    with subprocess.Popen(launcher(arguments)) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends Ctrl+C to the script too
        return process.wait()
