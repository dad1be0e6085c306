"""Puts a user's text into Markdown so that it stays text: no link, image or HTML can come of it."""

import re

from tensorsight.trace.text import printable
from tensorsight_server.ide.common.records import Description, Hover

_ACTIVE = re.compile(r"[\\`*_\[\]<>&!#|~$]|:(?=//)|(?<=www)\.|@")
_QUOTED = re.compile(r"`([^`]+)`")


def hover(description: Description) -> Hover:
    text = "  \n".join(prose(line) for line in description.lines if line)
    return Hover(description.span, "\n\n".join(filter(None, [code_block(description.code), text])))


def code_block(lines: list[str], language: str = "python") -> str:
    body = "\n".join(map(printable, lines))
    fence = "`" * max(3, _longest_backticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def prose(text: str) -> str:
    """Plain text, in which only `quoted` parts are set as code."""
    parts = _QUOTED.split(printable(text))
    return "".join(
        f"`{part}`" if index % 2 else _ACTIVE.sub(r"\\\g<0>", part) for index, part in enumerate(parts)
    )


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)
