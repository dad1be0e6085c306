"""The files that an analysis may read: open texts first, then the disk.

`parsed` returns the same object for as long as a file's text is unchanged and the cache has room,
so identity tells a reader whether what it derived is still good. Texts may be set from any thread.
"""

import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from tensorsight_server.syntax.parse import Parsed, parse
from tensorsight_server.syntax.source import Source, SourceError, read_source

CACHED_CHARACTERS = 3_000_000  # a syntax tree takes 20 to 40 bytes a character

Stamp = str | tuple[int, int] | None  # an open file's text, or a closed one's time and size


def _source(path: Path, stamp: Stamp) -> Source:
    return Source(path, stamp) if isinstance(stamp, str) else read_source(path)


@lru_cache(256)
def _folders_above(path: Path) -> list[tuple[Path, Path]]:
    """Each with the file that would make it a package. Building a path costs more than looking it up."""
    return [(folder, folder / "__init__.py") for folder in path.parents or [path]]


class Project:
    """Reads, parses and caches files, and resolves imports as the user's Python would."""

    def __init__(self, roots: Iterable[Path] = (), search_paths: Iterable[Path] = ()) -> None:
        """`search_paths` is the `sys.path` of the user's environment. Both may be replaced later."""
        self.roots = list(roots)
        self.search_paths = list(search_paths)
        self._open: dict[Path, str] = {}
        self._cache: OrderedDict[Path, tuple[Stamp, Parsed]] = OrderedDict()
        self._cached_characters = 0
        self._lock = threading.Lock()
        self.analysing = threading.Lock()  # analyses share what they have derived, so only one runs at a time

    def set_text(self, path: Path, text: str) -> None:
        """Use this text instead of the disk's. The file need not exist."""
        self._open[path] = text

    def drop_text(self, path: Path) -> None:
        self._open.pop(path, None)

    def stamp(self, path: Path) -> Stamp:
        """Changes when the file does; None if there is no such file."""
        if (text := self._open.get(path)) is not None:
            return text
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return None
        return status.st_mtime_ns, status.st_size

    def source(self, path: Path) -> Source:
        """Raises SourceError."""
        stamp = self.stamp(path)
        if (cached := self._cache.get(path)) and cached[0] == stamp:
            return cached[1].source
        return _source(path, stamp)

    def parsed(self, path: Path) -> Parsed:
        """Raises SourceError."""
        stamp = self.stamp(path)
        with self._lock:
            if (cached := self._cache.get(path)) and cached[0] == stamp:
                self._cache.move_to_end(path)
                return cached[1]
        source = _source(path, stamp)
        parsed = parse(source, cached[1] if cached else None)
        with self._lock:
            if outdated := self._cache.pop(path, None):
                self._cached_characters -= len(outdated[1].source.text)
            self._cache[path] = stamp, parsed
            self._cached_characters += len(parsed.source.text)
            while self._cached_characters > CACHED_CHARACTERS and len(self._cache) > 1:
                self._cached_characters -= len(self._cache.popitem(last=False)[1][1].source.text)
        return parsed

    def may_mention(self, path: Path, name: str, *, or_star: bool = False) -> bool:
        """False only if parsing the file would find no such name, nor with `or_star` a star import."""
        try:
            text = self.source(path).text
            return name in text or (or_star and bool(re.search(r"import[\s\\]*\*", text)))
        except SourceError:
            return False

    def neighbours(self, path: Path) -> list[Path]:
        """The Python files in the same folder."""
        unsaved = [file for file in self._open.copy() if file.parent == path.parent]
        return sorted({*path.parent.glob("*.py"), *unsaved})

    def find_module(self, name: str, importer: Path, level: int = 0) -> Path | None:
        """The file that `import name` in `importer` would run; for a namespace package, its folder."""
        parts = name.split(".") if name else []
        if level:
            parents = importer.parents
            return self._module_at(parents[level - 1].joinpath(*parts)) if level <= len(parents) else None
        namespace = None
        for folder in self._import_folders(importer):
            if (top := self._module_at(folder / parts[0])) is None:
                continue
            found = self._module_at(folder.joinpath(*parts)) if parts[1:] else top
            if found is not None and found.suffix == ".py":
                return found
            namespace = namespace or found
        return namespace

    def find_submodule(self, package: Path, name: str) -> Path | None:
        """`package` is a result of `find_module`."""
        if package.name == "__init__.py":
            return self._module_at(package.parent / name)
        return None if package.suffix == ".py" else self._module_at(package / name)

    def top_package(self, path: Path) -> str:
        """The name of the outermost package that holds a file, or "" for a lone script."""
        parts = path.relative_to(self._above_packages(path)).parts
        return parts[0] if parts[1:] else ""

    def _above_packages(self, path: Path) -> Path:
        *inner, (root, _) = _folders_above(path)
        return next((folder for folder, marker in inner if self.stamp(marker) is None), root)

    def _import_folders(self, importer: Path) -> list[Path]:
        folders = [self._above_packages(importer), *self.roots]
        folders += [*(root / "src" for root in self.roots), *self.search_paths]
        # A script inside a package, or below a project's own top folder, still sees its neighbours.
        folders += [
            folder for folder in importer.parents if any(root in folder.parents for root in self.roots)
        ]
        return list(dict.fromkeys(folders))

    def _module_at(self, stem: Path) -> Path | None:
        for candidate in (stem / "__init__.py", stem.parent / f"{stem.name}.py"):
            if self.stamp(candidate) is not None:
                return candidate
        return stem if os.path.isdir(stem) else None
