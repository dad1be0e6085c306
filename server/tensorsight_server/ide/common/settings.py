"""`[tool.tensorsight]`, from the nearest `pyproject.toml` above a file that has such a table."""

import os
import tomllib
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PurePosixPath

from tensorsight_server.ide.common.codes import CODES, complaint
from tensorsight_server.syntax.source import SourceError

_KEYS = ("exclude", "ignore")


class SettingsError(SourceError):
    """The message names the file and the cause, and is fit to show."""


@dataclass(frozen=True)
class Settings:
    folder: Path | None = None
    exclude: tuple[str, ...] = ()
    ignore: frozenset[str] = frozenset()

    def excludes(self, path: Path) -> bool:
        """As in `.gitignore`, a pattern without a slash before its end matches a name at any depth."""
        if not self.exclude or self.folder is None:
            return False
        parts = path.relative_to(self.folder).parts
        return any(
            _matches(parts, PurePosixPath(pattern.lstrip("/")).parts)
            if "/" in pattern.rstrip("/")
            else _matches(parts, ("**", pattern.rstrip("/")))
            for pattern in self.exclude
        )


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether the pattern names this path or a folder above it."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def settings_for(path: Path) -> Settings:
    """Raises SettingsError."""
    for folder in path.parents:
        file = folder / "pyproject.toml"
        if os.path.isfile(file):
            try:
                found = _parsed(file, file.read_bytes())
            except OSError:
                continue
            if found:
                return found
    return Settings()


@lru_cache(maxsize=64)
def _parsed(file: Path, data: bytes) -> Settings | None:
    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
    except (ValueError, RecursionError) as error:
        if b"tool.tensorsight" not in data and b"[tool]" not in data:
            return None  # another tool's broken file is not our matter
        raise SettingsError(f"{file} is not valid TOML: {error}") from None
    table = tools.get("tensorsight") if isinstance(tools, dict) else None
    if table is None:
        return None
    where = f"[tool.tensorsight] in {file}"
    if not isinstance(table, dict):
        raise SettingsError(f"{where} must be a table")
    for key, value in table.items():
        if key not in _KEYS:
            raise SettingsError(f"{where} has no setting `{key}`: there are `exclude` and `ignore`")
        if not isinstance(value, list) or not all(isinstance(item, str) and item for item in value):
            raise SettingsError(f"{where}: `{key}` must be a list of strings that are not empty")
    for code in table.get("ignore", ()):
        if code not in CODES:
            raise SettingsError(f"{where}: {complaint(code)}")
    return Settings(file.parent, tuple(table.get("exclude", ())), frozenset(table.get("ignore", ())))
