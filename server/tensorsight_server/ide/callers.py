"""Which other files may call into a file, judged by the names in their import statements.

This only chooses what the interpreter reads. A wrong choice costs time or a known size, never a wrong answer.
"""

import ast
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from tensorsight_server.project import Project
from tensorsight_server.project.scripts import has_main_block, is_test, tries_out_its_model
from tensorsight_server.syntax.changes import common_start
from tensorsight_server.syntax.mentions import mentions
from tensorsight_server.syntax.outline import all_statements, once_per_node
from tensorsight_server.syntax.parse import parse
from tensorsight_server.syntax.source import SourceError, read_source

MAX_CLOSED_CALLERS = 3
MAX_OPEN_CALLERS = 6
MAX_PARENTS = 3
MAX_SEARCHED_FILES = 500  # for parents
MAX_IMPORT_CHAIN = 4


@once_per_node
def imported_words(tree: ast.Module) -> frozenset[str]:
    """Each part of each name in the file's import statements."""
    names = [
        f"{getattr(node, 'module', None) or ''}.{alias.name}"
        for node in all_statements(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    return frozenset(word for name in names for word in name.split(".") if word)


class CallerIndex:
    """The imports of a workspace's scripts and loose modules. One thread may index while another asks."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._files: dict[Path, int] = {}  # when each was modified
        self._imports: dict[Path, frozenset[str]] = {}  # of those that may be callers

    def index(self, path: Path, *, in_package: bool) -> bool:
        """Take in a file from the disk. Returns whether any answer may have changed."""
        try:
            status = os.stat(path)
            if self._files.get(path) == status.st_mtime_ns:
                return False
        except OSError:
            self._imports.pop(path, None)
            return self._files.pop(path, None) is not None
        imports = frozenset[str]()
        with suppress(SourceError):
            source = read_source(path)
            if not in_package or "__main__" in source.text:  # most of a package need not be parsed
                tree = parse(source).tree
                if not in_package or (has_main_block(tree) and not tries_out_its_model(tree)):
                    imports = imported_words(tree)
        self._files[path], known = status.st_mtime_ns, self._imports.get(path, frozenset())
        if imports:
            self._imports[path] = imports
        elif known:
            del self._imports[path]
        return imports != known

    def callers(self, path: Path, open_files: Collection[Path]) -> list[Path]:
        """Open files first, and among them scripts. Raises SourceError."""
        files = self._imports.copy()
        files.pop(path, None)
        for file in open_files:
            with suppress(SourceError):
                if file != path:
                    files[file] = imported_words(self._project.parsed(file).tree)
        if not files:
            return []
        package, folders = self._project.top_package(path), {folder.name for folder in path.parents}
        names = {path.stem}
        if any(package in words for words in files.values()) and self._may_be_exported(path):
            body = self._project.parsed(path).tree.body
            names.update(node.name for node in body if isinstance(node, ast.ClassDef))

        def may_reach(file: Path, words: frozenset[str]) -> bool:
            """Enough for an open file. A package needs no `__init__.py`, so any folder above counts."""
            is_related = not package or package in words or self._project.top_package(file) == package
            return is_related and not folders.isdisjoint(words)

        found = [
            file
            for file, words in files.items()
            if (package in words and not names.isdisjoint(words))
            or (file in open_files and may_reach(file, words))
            or (
                path.stem in words
                and (file.parent == path.parent or (not package and self._may_mean(file, words, path)))
            )
        ]
        found = self._with_importers(found, files)
        nearest = sorted(found, key=lambda file: -common_start(file.parts, path.parts))
        opened = [file for file in nearest if file in open_files]
        return [
            *sorted(opened, key=self._is_library)[:MAX_OPEN_CALLERS],
            *_outermost([file for file in nearest if file not in open_files], files)[:MAX_CLOSED_CALLERS],
        ]

    def parents(self, path: Path) -> list[Path]:
        """The files whose classes build those of this file that it does not build itself.

        A layer with more users than can be read is a general one, and none of them speaks for it.
        """
        project, tree, files = self._project, self._project.parsed(path).tree, sorted(self._files.copy())
        names = {node.name for node in tree.body if isinstance(node, ast.ClassDef)} - mentions(tree).called
        found: list[Path] = []
        for file in files if len(files) <= MAX_SEARCHED_FILES else ():
            if file != path and not is_test(file) and names and project.may_mention(file, path.stem):
                with suppress(SourceError):
                    other = project.parsed(file).tree
                    classes = (node for node in other.body if isinstance(node, ast.ClassDef))
                    builds = any(not names.isdisjoint(mentions(node).called) for node in classes)
                    found += [file] if builds and path.stem in imported_words(other) else []
            if len(found) > MAX_PARENTS:
                return []
        return found

    def _may_mean(self, file: Path, words: frozenset[str], module: Path) -> bool:
        """Of an import that has the module's name. A script with a `utils.py` beside it means that one."""
        is_near = file.parent == module.parent or module.parent.name in words
        return is_near or self._project.stamp(file.parent / module.name) is None

    def _with_importers(self, found: list[Path], files: Mapping[Path, frozenset[str]]) -> list[Path]:
        newest = found
        for _ in range(MAX_IMPORT_CHAIN):
            stems, seen = {file.stem for file in newest}, set(found)
            newest = [
                file
                for file, words in files.items()
                if file not in seen and not stems.isdisjoint(words)
                if any(each.stem in words and self._may_mean(file, words, each) for each in newest)
            ]
            found = found + newest
        return found

    def _is_library(self, open_file: Path) -> bool:
        project = self._project
        return bool(project.top_package(open_file)) and not has_main_block(project.parsed(open_file).tree)

    def _may_be_exported(self, path: Path) -> bool:
        """Whether a package around the file names it, so that its classes can be imported from there."""
        project = self._project
        for file in takewhile(project.stamp, (folder / "__init__.py" for folder in path.parents)):
            with suppress(SourceError):
                tree = project.parsed(file).tree
                if file == path or path.stem in imported_words(tree) or path.stem in mentions(tree).texts:
                    return True
        return False


def _outermost(candidates: Iterable[Path], files: Mapping[Path, frozenset[str]]) -> list[Path]:
    """Scripts before the modules that they import, and tests last."""
    ordered = list(candidates)
    imported = frozenset[str]().union(*(files[file] for file in ordered))
    return sorted(ordered, key=lambda file: (is_test(file), file.stem in imported))
