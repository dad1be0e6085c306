"""The imported modules, kept from one analysis to the next.

A module's globals are evaluated on demand and stay. They are dropped when its file changes, or a file
that it has read from, so an edit costs only the edited file and what imports it.
"""

import gc
from collections.abc import Iterable
from pathlib import Path
from weakref import WeakKeyDictionary, proxy

from ...project import Project
from ...project.project import CACHED_CHARACTERS
from ...syntax.outline import binding_statements
from ...syntax.source import SourceError
from .objects import Module, Scope
from .trail import Store


def modules_read(scripts: Iterable[Module]) -> set[Module]:
    seen, waiting = set(), list(scripts)
    while waiting:
        if (module := waiting.pop()) not in seen:
            seen.add(module)
            waiting += module.imported
    return seen


class ModuleCache:
    """One project's imported modules, with the globals that have been evaluated in them."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.modules: dict[Path, Module] = {}
        self.borrowed: list[tuple[Store, str]] = []  # keys that the present analysis added to kept stores
        self.evaluating: set[tuple[Scope, str, int]] = set()  # the globals that are being evaluated
        self._folders: list[Path] = []
        self._idle: dict[Path, set[object]] = {}
        self._latest: list[Module] = []
        self._room = 0  # characters; enough for what the first analysis after a clearing needed
        self._found: dict[tuple[str, Path, int], Path | None] = {}

    def refresh(self) -> None:
        """Drop what is out of date, or everything if it has grown too large."""
        self._found.clear()
        folders = [*self.project.roots, *self.project.search_paths]
        size = self._size()
        self._room = self._room or (size and max(size + size // 8, CACHED_CHARACTERS))
        is_moved, self._folders = folders != self._folders, folders
        if self.modules and (is_moved or size > self._room):
            # The next file of a package mostly needs what the last one did.
            kept = set() if is_moved else {module.path for module in modules_read(self._latest)}
            self.modules = {path: module for path, module in self.modules.items() if path in kept}
            if 4 * self._size() > 3 * self._room:
                self.modules.clear()
            self._room = 0
            self._idle.clear()
            gc.collect()  # modules are full of cycles, and what replaces them is about to be read
        stale = {
            module for module in self.modules.values() if module.stamp != self.project.stamp(module.path)
        }
        while stale:
            for module in stale:
                del self.modules[module.path]
            stale = {module for module in self.modules.values() if not stale.isdisjoint(module.imported)}

    def give_back(self) -> None:
        """Remove what the analysis that has just ended added to imported modules and classes."""
        while self.borrowed:
            store, key = self.borrowed.pop()
            store.pop(key, None)

    def _size(self) -> int:
        return sum(len(module.parsed.source.text) for module in self.modules.values() if module.parsed)

    def idle_calls(self, path: Path) -> set[object]:
        """The calls into packages that analyses of this file have given up on, and need not try again."""
        return self._idle.setdefault(path, set())

    def align(self, script: Module) -> None:
        """Makes an import of the analysed file give the same syntax tree, whose nodes key the results."""
        known, self._latest = self.modules.get(script.path), [script]
        if known and known.parsed is not script.parsed:
            known.stamp = None
            self.refresh()
        if script.path not in self.modules and script.parsed:
            self.modules[script.path] = twin = Module(
                script.path, script.parsed, script.package, script.stamp
            )
            twin.scope.bindings = binding_statements(script.parsed.tree.body)

    def find(self, name: str, importer: Path, level: int) -> Path | None:
        """`Project.find_module`, asked once in each analysis."""
        key = name, importer.parent, level
        if key not in self._found:
            self._found[key] = self.project.find_module(name, importer, level)
        return self._found[key]

    def module(self, path: Path) -> Module | None:
        """The file as an import sees it; None if it cannot be read."""
        if path not in self.modules:
            try:
                module = self.modules[path] = self.load(path, is_folder=path.suffix != ".py")
            except SourceError:
                return None
            module.scope.bindings = binding_statements(module.parsed.tree.body) if module.parsed else {}
        return self.modules[path]

    def note_data(self, reader: Module, path: Path) -> bool:
        """Makes the reader depend on a file that is not Python. Returns whether there is such a file."""
        if path not in self.modules:
            self.modules[path] = Module(path, None, "", self.project.stamp(path))
        reader.imported.add(self.modules[path])
        return self.modules[path].stamp is not None

    def load(self, path: Path, is_folder: bool = False) -> Module:
        """A new, empty module. Raises SourceError."""
        stamp = self.project.stamp(path)
        parsed = None if is_folder else self.project.parsed(path)
        return Module(path, parsed, self.project.top_package(path), stamp)


_caches: WeakKeyDictionary[Project, ModuleCache] = WeakKeyDictionary()


def module_cache_of(project: Project) -> ModuleCache:
    if project not in _caches:
        _caches[project] = ModuleCache(proxy(project))
    return _caches[project]
