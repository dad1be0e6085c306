"""Runs a script or a module as `python` would, watched.

The program sees the same argv, `sys.path[0]` and `__main__`, and ends with the same traceback and exit code.
Watching starts when the program imports torch, so what it puts in the environment before that still counts.
"""

from __future__ import annotations

import argparse
import builtins
import importlib.machinery
import io
import json
import os
import pkgutil
import runpy
import sys
import threading
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorsight.capture.frames import hide_our_frames
from tensorsight.capture.imports import after_import
from tensorsight.capture.ranks import from_environment
from tensorsight.console import say
from tensorsight.debugging import debugpy_session
from tensorsight.options import GRAD_LIMITS, ON_NAN, Options
from tensorsight.trace import layout
from tensorsight.watching import LaunchContext, Watch


def _parser(prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=prog,
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Run unchanged PyTorch code, watched.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--on-nan", choices=ON_NAN, default="report", help="what follows the report of the first NaN"
    )
    parser.add_argument(
        "--on-spike", choices=ON_NAN, default="report", help="what follows that of a loss spike or divergence"
    )
    parser.add_argument(
        "--no-replay", dest="replay", action="store_false", help="never run a failing step a second time"
    )
    parser.add_argument("--save-batch", action="store_true", help="save the inputs of the failing step")
    parser.add_argument(
        "--sample-every",
        type=int,
        metavar="STEPS",
        help="take layer statistics this often, not by a time budget",
    )
    parser.add_argument(
        "--layers",
        action="append",
        default=[],
        metavar="PATTERN",
        help="take them only for layers of this name or class, such as 'blocks.*.attn'; can be repeated",
    )
    parser.add_argument(
        "--no-health", dest="health", action="store_false", help="report nothing but NaNs and crashes"
    )
    parser.add_argument(
        "--ignore", action="append", default=[], metavar="CODE", help="drop these findings; can be repeated"
    )
    parser.add_argument(
        "--grad-limits",
        type=float,
        nargs=2,
        default=GRAD_LIMITS,
        metavar=("LOW", "HIGH"),
        help="report gradient norms outside this range (default: {:g} {:g})".format(*GRAD_LIMITS),
    )
    parser.add_argument(
        "--no-observe", dest="observe", action="store_false", help="do not record the shapes of variables"
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, like python -m")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script and its own arguments")
    return parser


def main(arguments: Sequence[str], prog: str = "python -m tensorsight") -> int:
    """Returns the exit code, or lets the program's SystemExit or KeyboardInterrupt through."""
    return _launch(arguments, prog, {}, LaunchContext(layout.trace_folder(), None, _command_of_rank))


def _command_of_rank(options: Options, folder: Path, run: str) -> list[str]:
    """What follows `python` for a rank that the program starts. The package need not be installed."""
    home, settings = str(Path(__file__).parent.parent), json.dumps([vars(options), str(folder), run])
    start = f"from tensorsight.launcher import main_of_rank; sys.exit(main_of_rank({settings!r}))"
    return ["-c", f"import sys; sys.path.append({home!r}); {start}"]


def main_of_rank(settings: str) -> int:
    sys.path.pop()
    options, folder, run = json.loads(settings)
    place = from_environment()._replace(run=run)
    return _launch(sys.argv[1:], "python", options, LaunchContext(Path(folder), place))


def _launch(arguments: Sequence[str], prog: str, inherited: dict[str, Any], origin: LaunchContext) -> int:
    parser = _parser(prog)
    # torchrun puts this before the arguments when asked to pass the rank that way.
    ranks = [word for word in arguments[:1] if word.startswith(("--local-rank=", "--local_rank="))]
    parsed = vars(parser.parse_args(arguments[len(ranks) :]))
    module, script = parsed.pop("module"), parsed.pop("script")
    command = module + script if module is not None else script[1:] if script[:1] == ["--"] else script
    if not command:
        parser.error("name a script to run, or a module after -m")
    try:
        options = Options(**parsed | inherited)
    except ValueError as error:
        parser.error(str(error))
    if module is None and not os.path.exists(command[0]):
        say(f"cannot open {command[0]!r}: no such file")
        return 2
    sys.argv = [command[0], *ranks, *command[1:]]
    return _run_watched(options, origin, is_module=module is not None)


def _run_watched(options: Options, origin: LaunchContext, *, is_module: bool) -> int:
    watches: list[Watch] = []
    cancel = after_import("torch", lambda: watches.append(Watch(options, origin=origin).__enter__()))
    failure: BaseException | None = None
    is_debugged = False
    try:
        _run_module(sys.argv[0]) if is_module else _run_path(sys.argv[0])
    except BaseException as error:
        failure = error
        hide_our_frames(error)
        is_debugged = debugpy_session.is_attached()  # it pauses on an exception only if nothing catches it
        if not isinstance(error, SystemExit) and not is_debugged:
            sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
            sys.excepthook(type(error), error, error.__traceback__)
    cancel()
    goes_on = any(not thread.daemon for thread in threading.enumerate()[1:])
    if failure is not None or not goes_on:  # else it ends at exit, once Python has waited for the threads
        for watch in watches:
            watch.__exit__(None, failure, None)
    if not watches and failure is None:
        say("the program never imported torch, so there was nothing to watch")
    if failure is not None:
        explain_missing_torch(failure)
    if isinstance(failure, KeyboardInterrupt) and not is_debugged:
        sys.excepthook = lambda *_: None  # it is printed; Python still has to end the process by SIGINT
    if failure is not None and (is_debugged or isinstance(failure, (SystemExit, KeyboardInterrupt))):
        raise failure
    return int(failure is not None)


def explain_missing_torch(error: BaseException) -> bool:
    if is_missing := isinstance(error, ModuleNotFoundError) and error.name == "torch":
        say(
            f"{sys.executable} has no torch. Use the Python that you train with: in VS Code, "
            'set `tensorsight.python` to it, or clear that setting and run "Python: Select Interpreter".'
        )
    return is_missing


def _new_main(first_path: str) -> types.ModuleType:
    if not sys.flags.safe_path:
        sys.path[0] = first_path
    main_module = types.ModuleType("__main__")
    vars(main_module)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        main_module.__annotations__ = {}
    sys.modules["__main__"] = main_module
    return main_module


def _run_module(name: str) -> None:
    _new_main(os.getcwd())
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # what `python -m` itself calls


def _run_path(path: str) -> None:
    file = os.path.join(os.getcwd(), path)
    if pkgutil.get_importer(file) is not None:  # a folder or a zip file
        _new_main(file)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    namespace = vars(_new_main(os.path.dirname(os.path.realpath(file))))
    loader = importlib.machinery.SourceFileLoader("__main__", file)
    namespace.update(__file__=file, __loader__=loader)
    if sys.version_info < (3, 15):
        namespace["__cached__"] = None
    with io.open_code(file) as source:
        code = compile(source.read(), file, "exec", dont_inherit=True)
    exec(code, namespace)
