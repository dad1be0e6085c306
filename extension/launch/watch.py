"""Runs a script watched, as `python -m tensorsight SCRIPT` would if the package were installed.

Only the hooks are added to the path, and last, so the bundle shadows none of the user's packages.
The script's path arrives percent-encoded, since VS Code would expand a `${...}` in it.
"""

import os
import runpy
import sys
from pathlib import Path
from urllib.parse import unquote

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (this is the user's interpreter, of any age)
        sys.exit(f"tensorsight needs Python 3.11 or newer, and {sys.executable} is older.")
    sys.path.append(str(Path(__file__).resolve().parent.parent / "bundled" / "hooks"))
    # No shell has activated the environment, and the script may start the programs in it.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    sys.argv[1] = unquote(sys.argv[1])
    runpy.run_module("tensorsight", run_name="__main__", alter_sys=True)
