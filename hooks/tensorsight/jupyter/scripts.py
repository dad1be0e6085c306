"""The layer view as JavaScript for a notebook: a module for the widget, a script for a saved output."""

from __future__ import annotations

import json
import re
from functools import cache
from importlib.resources import files

from tensorsight.view import bundle


def widget_module() -> str:
    return f"{_program()}export default widget(mount, css);\n"


def reviving_script(summary: str) -> str:
    """Takes JSON. With no "<" in that, nothing in the data can end the element."""
    data = summary.replace("<", "\\u003c")
    return f"<script>(() => {{\n{_program()}revive(mount, css, {data});\n}})();</script>"


@cache
def _program() -> str:
    host = files("tensorsight.jupyter").joinpath("host.js").read_text(encoding="utf-8")
    host = re.sub(r"^export ", "", host, flags=re.MULTILINE)
    return f"{bundle.script()}{host}const css = {json.dumps(bundle.style())};\n"
