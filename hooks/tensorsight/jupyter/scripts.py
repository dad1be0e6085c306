"""The layer view as JavaScript for a notebook: a module for the widget, a script for a saved output."""

from __future__ import annotations

import json
import os
import re
from functools import cache
from importlib.resources import files

from tensorsight.view import bundle


def widget_module() -> str:
    return f"{_program()}export default widget(mount, css);\n"


def viewer_module() -> str:
    """The tensor viewer's widget."""
    host = files("tensorsight.jupyter").joinpath("tensor_host.js").read_text(encoding="utf-8")
    css = json.dumps(bundle.style() + bundle.style("tensor"))
    return f"{bundle.script('tensor')}{host}export default widget(mount, {css});\n"


def revivable(static_html: str, summary: str) -> str:
    """HTML that a script replaces by the view of a summary, given as JSON, wherever that script may run."""
    name = f"tensorsight-{os.urandom(8).hex()}"
    script = f'(() => {{\n{_program()}revive(mount, css, "{name}", {bundle.embedded(summary)});\n}})();'
    return f'<div class="{name}">{static_html}</div><script>{script}</script>'


@cache
def _program() -> str:
    host = files("tensorsight.jupyter").joinpath("host.js").read_text(encoding="utf-8")
    host = re.sub(r"^export ", "", host, flags=re.MULTILINE)
    return f"{bundle.script()}{host}const css = {json.dumps(bundle.style())};\n"
