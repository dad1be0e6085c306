"""Imports only the chosen subcommand, so that each starts fast and `lsp` needs nothing but pygls."""

import argparse
import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence

from tensorsight._version import __version__
from tensorsight.trace.lines import TraceError
from tensorsight.trace.text import printable
from tensorsight_server.cli.errors import CommandError

COMMANDS = {
    "run": "run a script, watched",
    "nan": "show where a run's first NaN was born",
    "diff": "find where two runs part",
    "shapes": "print a file with its inferred shapes",
    "check": "report tensor bugs in files, folders and notebooks",
    "top": "follow a run's layers in the terminal",
    "runs": "list or prune runs",
    "report": "write a run as one HTML file",
    "export": "write a run as TensorBoard events",
    "demo": "train a small GPT until it meets a NaN",
    "doctor": "say what is set up and what is not",
    "lsp": "start the language server on stdio",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status 1 means that something was found, and 2 that the command could not do its job."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = _parser()
    if not arguments:
        parser.print_help()
        return 0
    name = parser.parse_args(arguments[:1]).command
    command = importlib.import_module(f"tensorsight_server.cli.{name}")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _require_working_directory()
        if name == "run":  # all that follows belongs to the launcher and the script
            return command.main(arguments[1:])
        own = argparse.ArgumentParser(prog=f"tensorsight {name}", description=command.__doc__)
        command.add_arguments(own)
        return command.main(own.parse_args(arguments[1:]))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `tensorsight shapes model.py | head`
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (CommandError, TraceError, OSError) as error:
        print(f"tensorsight {name}: {printable(str(error))}", file=sys.stderr)
        return 2


def _require_working_directory() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise CommandError("the working directory has been deleted") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorsight",
        description="Tensor shapes, live layers and the first NaN, for unchanged PyTorch code.",
        epilog="commands:\n" + "\n".join(f"  {name:8}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"tensorsight {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="each takes --help")
    return parser
