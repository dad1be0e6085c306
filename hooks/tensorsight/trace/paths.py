"""File paths as a trace has them. A run may come from another operating system, so both separators count."""

from __future__ import annotations

import os
import re

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


def parts_of(path: str | os.PathLike[str]) -> list[str]:
    """Without a drive."""
    parts = re.split(r"[\\/]", os.fspath(path))
    return [part for part in parts if part not in ("", ".") and not part.endswith(":")]


def is_absolute(path: str) -> bool:
    return bool(re.match(r"[\\/]|[A-Za-z]:", path))


def installed_as(path: str | os.PathLike[str]) -> list[str]:
    """The parts of a file's path below the folder of installed packages; none if it is in no such folder."""
    parts = parts_of(path)
    homes = [at for at, part in enumerate(parts) if part in _PACKAGE_FOLDERS]
    return parts[homes[-1] + 1 :] if homes else []
