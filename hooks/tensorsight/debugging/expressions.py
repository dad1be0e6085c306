"""The expressions that an editor has debugpy evaluate. They bind no name, and this file imports no torch."""

from __future__ import annotations

import ast
import base64
import hashlib
import json
import zlib
from functools import cache
from pathlib import Path
from typing import Any

ABSENT = "absent"  # what a question gives until `installing()` has been evaluated
_ENTRY = "tensorsight.debugging.probe"
_HOME = Path(__file__).parent.parent.parent
_MODULES = "__import__('sys').modules"


def asking(question: dict[str, Any]) -> str:
    """Gives JSON, which is null in a program without torch: that is never imported for our sake."""
    package, encoded = _shipment()[0], json.dumps(question).encode().hex()
    has_torch = f"'compile' in ({_MODULES}['torch'].__dict__ if {_MODULES}.get('torch') else ())"
    otherwise = f"{ABSENT!r} if {has_torch} else 'null'"
    return f"{_MODULES}[{package!r}].answer({encoded!r}) if {package!r} in {_MODULES} else {otherwise}"


def installing() -> str:
    program = f"__import__('zlib').decompress(__import__('base64').b64decode({_shipment()[1]!r}))"
    return f"__import__('builtins').exec({program}, {{}})"


@cache
def _shipment() -> tuple[str, str]:
    """The name of the private package, and the packed program that installs it."""
    sources: dict[str, str] = {}
    _gather(_ENTRY, sources)
    package = f"_tensorsight_{hashlib.sha256(repr(sources).encode()).hexdigest()[:8]}"
    loader = Path(__file__).with_name("loader.py").read_text(encoding="utf-8")
    program = f"{loader}\ninstall({package!r}, {sources!r}, {_ENTRY!r})"
    return package, base64.b64encode(zlib.compress(program.encode())).decode()


def _gather(name: str, sources: dict[str, str]) -> None:
    """A module and those of ours that it imports. Packages stay empty, since their own imports reach far."""
    file = _HOME.joinpath(*name.split(".")).with_suffix(".py")
    if name in sources or not name.startswith("tensorsight.") or not file.is_file():
        return
    sources[name] = file.read_text(encoding="utf-8")
    for node in ast.walk(ast.parse(sources[name])):
        if isinstance(node, ast.ImportFrom) and node.module:
            for imported in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names)):
                _gather(imported, sources)
