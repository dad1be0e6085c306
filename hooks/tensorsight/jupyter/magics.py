"""`%%watch`, `%%shapes` and `%tensors`. Their docstrings are what `%%watch?` shows."""

from __future__ import annotations

import argparse
import ast
import shlex
import sys
from typing import NoReturn

from IPython.core.error import UsageError

from tensorsight.jupyter import markup
from tensorsight.jupyter.cells import leading_blank_lines
from tensorsight.jupyter.host import Host
from tensorsight.options import ON_NAN
from tensorsight.watching import watch

_WATCH_CALL = "get_ipython().run_cell_magic('watch', "
_INLINED = "\n"  # as the body of `%%watch`: the real one follows this call


class _Parser(argparse.ArgumentParser):
    def __init__(self, name: str) -> None:
        super().__init__(name, add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().strip()}")

    def read(self, line: str) -> argparse.Namespace:
        try:
            return self.parse_args(shlex.split(line, comments=True))
        except ValueError as error:
            self.error(str(error))


class Magics:
    def __init__(self, host: Host) -> None:
        self._host, self._shell = host, host.shell

    def watch(self, line: str, cell: str) -> None:
        """Run this cell watched: show its layers live, and report the first NaN.

        Usage: %%watch [MODEL] [--on-nan {report,raise,skip,debug}] [--no-replay] [--save-batch]
               [--on-spike {report,raise,skip,debug}] [--ignore CODE]

        MODEL is the name of a module that exists already; only its layers are shown. The options are those of
        `tensorsight.watch`.
        """
        parser = _Parser("%%watch")
        parser.add_argument("model", nargs="?", metavar="MODEL")
        parser.add_argument("--on-nan", choices=ON_NAN, default="report")
        parser.add_argument("--on-spike", choices=ON_NAN, default="report")
        parser.add_argument("--ignore", action="append", default=[], metavar="CODE")
        parser.add_argument("--no-replay", dest="replay", action="store_false")
        parser.add_argument("--save-batch", action="store_true")
        options = vars(parser.read(line))
        if name := options["model"]:
            from tensorsight.jupyter.live import look_up

            options["model"] = look_up(self._shell.user_ns, name)
            if options["model"] is None:
                raise UsageError(
                    f"there is no model `{name}` yet: make it in an earlier cell, or leave it out"
                )
        try:
            self._host.watch_this_cell(watch(**options))
        except (TypeError, ValueError) as error:
            raise UsageError(str(error)) from None
        if cell != _INLINED:  # called from code, as in a notebook that was exported to a script
            self._shell.ex(self._shell.transform_cell(cell))

    def inline_watched_cell(self, lines: list[str]) -> list[str]:
        """Makes the body of `%%watch` the cell's own code, on the same lines.

        It then fails, awaits, displays its last value and is debugged as it would be without the magic.
        """
        if len(lines) != 1 or not lines[0].startswith(_WATCH_CALL):
            return lines
        try:
            arguments, body = ast.literal_eval(f"({lines[0].removeprefix(_WATCH_CALL)}")
        except (SyntaxError, ValueError):  # a call that somebody typed
            return lines
        if not body.strip():
            return lines
        code = "\n" * leading_blank_lines(body) + self._shell.input_transformer_manager.transform_cell(body)
        return [f"{_WATCH_CALL}{arguments!r}, {_INLINED!r})\n", *code.splitlines(keepends=True)]

    def shapes(self, line: str, cell: str) -> None:
        """Show this cell's code with its shapes, without running it.

        Inference starts from the tensors, modules, classes and functions that are in the kernel now.
        """
        from tensorsight.jupyter.shapes import show_shapes

        _Parser("%%shapes").read(line)
        self._host.show(show_shapes(self._shell, self._host.cells, cell))

    def tensors(self, line: str) -> None:
        """List the tensors and models in the kernel's variables, the largest first.

        Usage: %tensors [PATTERN ...]
               %tensors --view NAME [--axes B,C,H,W]

        With patterns such as `x` or `model.*.weight`, only the names that match, parameters and buffers too.
        `--view` opens one tensor as a heat map or an image.
        """
        if "torch" not in sys.modules:
            self._host.show(markup.note("There are no tensors: torch has not been imported."))
            return
        if line.lstrip().startswith("--view"):
            from tensorsight.jupyter.tensor_view import view_tensor

            view_tensor(self._shell, line)
            return
        parser = _Parser("%tensors")
        parser.add_argument("patterns", nargs="*", metavar="PATTERN")
        patterns = parser.read(line).patterns
        from tensorsight.jupyter.tensors import list_tensors

        self._host.show(list_tensors(self._shell, patterns))
