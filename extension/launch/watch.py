"""Runs a script watched, as `python -m tensorsight` would if the package were installed.

Only the hooks are added to the path, and last, so the bundle shadows none of the user's packages.
What to run arrives in a variable (see src/launch.ts), which leaves launch.json's arguments as they are.
"""

import json
import os
import runpy
import shlex
import sys
from pathlib import Path
from urllib.parse import quote, unquote

VARIABLE = "TENSORSIGHT_LAUNCH"


def words(text: str) -> "list[str]":
    reader = shlex.shlex(text, posix=True)
    reader.whitespace_split, reader.commenters = True, ""
    reader.escape = "" if os.name == "nt" else reader.escape  # there a backslash is part of a path
    try:
        return list(reader)
    except ValueError as error:
        sys.exit(f"tensorsight: cannot read the arguments `{text}`: {error}")


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this is the user's interpreter, of any age)
        sys.exit(f"tensorsight needs Python 3.11 or newer, and {sys.executable} is older.")
    sys.path.append(str(Path(__file__).resolve().parent.parent / "bundled" / "hooks"))
    from tensorsight import launcher

    # Perhaps nothing has activated the environment, and the script may start the programs in it.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    told = json.loads(unquote(os.environ.pop(VARIABLE)))
    typed, torchrun = told.get("script", ""), told.get("torchrun", "")
    if typed or torchrun:  # they were typed some time ago
        parts = [torchrun and f"torchrun {torchrun}", os.path.basename(told["command"][-1]), typed]
        print("tensorsight: running", *filter(None, parts), file=sys.stderr)
    if not torchrun:
        if status := launcher.main([*told["command"], *words(typed), *sys.argv[1:]]):
            sys.exit(status)
        return
    os.environ[VARIABLE] = quote(json.dumps({"command": [*told["command"], *words(typed)]}))
    sys.argv = ["torchrun", *words(torchrun), __file__]
    try:
        runpy.run_module("torch.distributed.run", run_name="__main__")
    except ImportError as error:
        if not launcher.explain_missing_torch(error.__cause__ or error):
            raise
        sys.exit(1)


if __name__ == "__main__":
    main()
