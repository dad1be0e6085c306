"""A number for each line of source, by which a reader can tell what was edited since a run."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable

NO_CODE = 0

_TEXT_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|#.*""")


def fingerprints(lines: Iterable[str]) -> tuple[int, ...]:
    """Comments and trailing space do not count. Nor do a notebook's magics, which a kernel rewrites."""
    return tuple(map(_fingerprint, lines))


def _fingerprint(line: str) -> int:
    code = (_TEXT_OR_COMMENT.sub(r"\1", line) if "#" in line else line).rstrip().lstrip("\ufeff")
    if code.strip() in ("", "pass") or "get_ipython()" in code:
        return NO_CODE
    return zlib.crc32(code.encode(errors="replace")) or 1
