"""Walks the folders that hold a user's own files, leaving out environments, caches and hidden folders."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

_NOT_THE_USERS = frozenset(["__pycache__", "node_modules", "site-packages"])
_ENVIRONMENT_MARKS = frozenset(["pyvenv.cfg", "conda-meta"])


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with the sorted names in it, the shallowest first. Links to folders are not followed."""
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in scan}
        except OSError:
            continue
        if folder != root and not _ENVIRONMENT_MARKS.isdisjoint(entries):
            continue
        names = sorted(entries)
        yield folder, names
        waiting += [
            folder / name
            for name in names
            if entries[name] and not name.startswith(".") and name not in _NOT_THE_USERS
        ]
