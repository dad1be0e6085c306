"""The view as one script and one style sheet, joined at run time so that installing needs no Node.

This is enough of a linker for our own modules, which import only with `import { a, b } from "./file.js";`
and export only declarations. Each module keeps a scope of its own.
"""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files

_IMPORT = re.compile(r'^import \{([^}]*)\} from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:const|function|class) (\w+))", re.MULTILINE)


def _read(name: str) -> str:
    return files("tensorsight.view").joinpath(name).read_text(encoding="utf-8")


def style(name: str = "view") -> str:
    """The view's CSS. Every rule is scoped, so it can share a page."""
    return _read(f"{name}.css")


def embedded(data: str) -> str:
    """JSON that may stand in a script element: with no "<" in it, nothing in the data can end that."""
    return data.replace("<", "\\u003c")


@cache
def script(entry: str = "view") -> str:
    """JavaScript that declares `mount` (see view.js) and imports nothing. Append the host's own code."""
    linked: dict[str, str] = {}

    def link(module: str) -> None:
        if module in linked:
            return
        source = _read(f"{module}.js")
        for _, imported in _IMPORT.findall(source):
            link(imported)
        exports = ", ".join(name for _, name in _EXPORT.findall(source))
        body = _EXPORT.sub(r"\1", _IMPORT.sub(r"const {\1} = $\2;", source))
        linked[module] = (
            f'const ${module} = (() => {{\n"use strict";\n{body}return {{ {exports} }};\n}})();\n'
        )

    link(entry)
    return "".join(linked.values()) + f"const {{ mount }} = ${entry};\n"
