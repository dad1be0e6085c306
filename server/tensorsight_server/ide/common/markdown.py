"""Puts a user's text into Markdown so that it stays text: no link, image or HTML can come of it."""

import re

from tensorsight.trace.text import printable
from tensorsight_server.ide.common.records import Description, Hover

_ACTIVE = re.compile(r"[\\`*_\[\]<>&!#|~$]|:(?=//)|(?<=www)\.|@")
_QUOTED = re.compile(r"`([^`]+)`")
_MARKUP = re.compile(
    r"^(?P<fence>`{3,})\w*\n(?P<code>(?s:.*?))\n(?P=fence)$|\\(?P<escaped>.)|(?P<quoted>`[^`\n]+`)"
    r"|^- \*\*(?P<label>[\w ]+)\*\*|\*\*|^---\n\n|  $",
    re.MULTILINE,
)


def hover(description: Description) -> Hover:
    return Hover(description.span, with_sections(description, [], []))


def with_sections(description: Description | None, urgent: list[str], others: list[str]) -> str:
    """A hover shows only its first lines, so the `urgent` sections come right after the shape."""
    code = code_block(description.code) if description else ""
    text = "  \n".join(prose(line) for line in description.lines if line) if description else ""
    sections = [code, *urgent, text] if urgent else ["\n\n".join(filter(None, [code, text]))]
    return "\n\n---\n\n".join(filter(None, [*sections, *others]))


def plain(text: str) -> str:
    """Markdown that was made with this module, for a client that shows it as it is."""

    def shown(found: re.Match[str]) -> str:
        label = found["label"] and f"- {found['label']}:"
        return found["code"] or found["escaped"] or found["quoted"] or label or ""

    return _MARKUP.sub(shown, text)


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
