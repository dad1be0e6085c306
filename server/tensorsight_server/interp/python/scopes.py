"""Reading names: locals, enclosing scopes, globals that are evaluated on demand, imports, built-ins.

An imported file is never run from top to bottom. Reading one of its names runs only the statements
that bind that name, outside the trail, so the result serves every later analysis.
"""

import ast
import builtins
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from ...rules import canonical, constant
from ...values import Const, Unknown, Value, lift
from ..core.containers import CONTENT, REGISTRY, Dict, Entries
from ..core.frames import Frame
from ..core.machine import Machine
from ..core.natives import ALIASES, CONSTANTS, REPLACED
from ..core.objects import Deferred, External, Function, Module, Scope
from ..core.path import Evidence, PathState, Raised, Root
from ..heuristics.conventions import DISTRIBUTIONS, OP_LIBRARIES, UNREAD_PACKAGES, is_registered
from ..heuristics.definitions import definitions

T = TypeVar("T")
STARS = "*"  # among a scope's variables: its star imports, as a tuple of `Deferred`
_REGISTERED = Unknown("it is registered when some module is imported")
_MAX_NEIGHBOURS = 200  # files searched for what a registry holds
_BUILTINS = frozenset(dir(builtins))
_MAX_STAR_SEARCH = 24  # files read to find one name behind star imports


def lookup(m: Machine, name: str) -> Value:
    scope: Scope | None = m.frame.scope
    before = 0
    while scope:
        before = before or scope.before
        value = scope.variables.get(name)
        if scope.bindings is not None and (value is None or before):
            value = own_value(m, scope, name, before)
        if value is not None:
            return force(m, value) if type(value) is Deferred else value
        scope = scope.parent
    module = m.frame.scope.module
    if name in _BUILTINS and not name.startswith("__"):
        return External(name)
    if name == "__name__":
        return Const(module.path.stem)
    if name == "__file__":
        return Const(str(module.path))
    return _from_stars(m, module, name, set()) or Unknown(f"`{name}` is not defined on this path")


def own_value(m: Machine, scope: Scope, name: str, before: int = 0) -> Value | None:
    """A name in this very scope. With `before`, as it was ahead of that line."""
    statements = scope.bindings.get(name) if scope.bindings else None
    value: Value | None = scope.variables.get(name)
    if statements and before and statements[-1].lineno >= before:
        earlier = [statement for statement in statements if statement.lineno < before]
        if earlier or scope.parent:  # a class body falls back on the name outside
            return _run_bindings(m, scope, name, earlier).get(name)
    if value is None and statements:
        if not scope.parent and (qualified := f"{scope.module.package}.{name}") in REPLACED:
            return external(qualified)
        assert scope.bindings
        for bound, made in _run_bindings(m, scope, name, statements).items():
            if scope.bindings.get(bound) == statements:
                scope.variables.setdefault(bound, made)
                if isinstance(made, Dict) and not scope.parent and made.entries.known == {}:
                    made.attributes.update({CONTENT: Entries({}, _REGISTERED), REGISTRY: scope.module})
        value = scope.variables.get(name)
    return force(m, value) if type(value) is Deferred else value


def _run_bindings(m: Machine, scope: Scope, name: str, statements: list[ast.stmt]) -> dict[str, Value]:
    key = scope, name, len(statements)
    if key in m.imports.evaluating or not statements:
        return {}
    temporary = Scope(scope.module, scope)
    temporary.closure = scope.closure
    match statements:
        case [ast.FunctionDef(decorator_list=[]) as node]:  # most are methods, and defining one runs nothing
            function = Function(node, temporary)
            if scope.module is m.module:
                m.log.defined.setdefault(node, (function, Root(Evidence.WHAT_IF)))
            return {name: function}

    def run() -> None:
        for statement in statements:
            temporary.before = statement.lineno
            m.run_block([statement])

    m.imports.evaluating.add(key)
    try:
        in_isolation(m, temporary, run)
    finally:
        m.imports.evaluating.discard(key)
        temporary.before = 0
    return temporary.variables


def in_isolation(m: Machine, scope: Scope, action: Callable[[], T]) -> T | None:
    """Run something whose result outlives the present path. Nothing in it is recorded or reported."""
    path = PathState(Root(Evidence.WHAT_IF), is_isolated=True)
    frame = Frame(scope, path.root, 0)
    frame.owner = scope.module
    with suppress(Raised), m.budget.without_deadline(), m.diverted(path, frame), path.uncertain():
        return action()
    return None


def force(m: Machine, value: Value) -> Value:
    if not isinstance(value, Deferred):
        return value
    if value.value is not None:
        return value.value
    key = value.scope, value.alias.name if value.alias else "", value.statement.lineno
    if key in m.imports.evaluating:
        return Unknown("its import is circular")
    m.imports.evaluating.add(key)
    try:
        forced = _evaluate_deferred(m, value)
    finally:
        m.imports.evaluating.discard(key)
    if not isinstance(forced, Unknown):  # the missing file may be there next time
        value.value = forced
    return forced


def _evaluate_deferred(m: Machine, deferred: Deferred) -> Value:
    statement, alias, importer = deferred.statement, deferred.alias, deferred.scope.module
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        made = _run_bindings(m, deferred.scope, statement.name, [statement])
        return made.get(statement.name) or Unknown(f"the decorators of `{statement.name}` raise")
    assert alias
    if isinstance(statement, ast.Import):
        return import_module(m, importer, alias.name if alias.asname else alias.name.partition(".")[0])
    source = import_module(m, importer, statement.module or "", statement.level)
    if alias.name == STARS or isinstance(source, Unknown):
        return source
    if isinstance(source, External):
        return external(f"{source.name}.{alias.name}")
    assert isinstance(source, Module)
    found = module_attribute(m, source, alias.name)
    return found or Unknown(f"`{alias.name}` was not found in {source.path.name}")


def import_module(m: Machine, importer: Module, name: str, level: int = 0) -> Value:
    if not level and is_known_without_source(name) and not _is_shadowed(m, importer, name):
        return External(canonical(name))
    path = m.imports.find(name, importer.path, level)
    if path is None and not level and any(package.startswith(f"{name}.") for package in UNREAD_PACKAGES):
        return External(name)
    return _imported(m, importer, path) or Unknown(_not_found(m, importer, name, level))


def _is_shadowed(m: Machine, importer: Module, name: str) -> bool:
    """Whether a script's own `lightning.py` or the like takes the place of the library."""
    is_library = name in UNREAD_PACKAGES and f"{name}." not in OP_LIBRARIES and not importer.package
    return is_library and m.imports.project.stamp(importer.path.with_name(f"{name}.py")) is not None


def _not_found(m: Machine, importer: Module, name: str, level: int) -> str:
    package = name.partition(".")[0]
    if level or m.imports.find(package, importer.path, 0):
        return f"the source of `{'.' * level}{name}` was not found"
    return not_installed(package)


def not_installed(package: str) -> str:
    """A name that is not known gets no command: it may be a local module, and a stranger's on PyPI."""
    advice = f"run `pip install {DISTRIBUTIONS[package]}`" if package in DISTRIBUTIONS else "install it"
    return f"`{package}` is not installed for the selected Python: {advice} to see this shape"


def is_known_without_source(name: str) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names or _is_unread(name)


def _is_unread(name: str) -> bool:
    parts = name.split(".", 2)
    return parts[0] in UNREAD_PACKAGES or ".".join(parts[:2]) in UNREAD_PACKAGES


def _imported(m: Machine, importer: Module, path: Path | None) -> Module | None:
    module = m.imports.module(path) if path else None
    if module:
        importer.imported.add(module)
    return module


@lru_cache(maxsize=4096)
def external(name: str) -> Value:
    if name in CONSTANTS:
        return lift(CONSTANTS[name])
    name = canonical(ALIASES.get(name, name))
    return constant(name) or External(name)


def module_attribute(m: Machine, module: Module, name: str, seen: set[Module] | None = None) -> Value | None:
    if _is_unread(qualified := f"{module.package}.{name}") and module.path.parent.name == module.package:
        return External(qualified)
    if qualified in REPLACED:
        return external(qualified)
    value = own_value(m, module.scope, name)
    if value is not None and not isinstance(value, Unknown):
        return value
    if submodule := _imported(m, module, m.imports.project.find_submodule(module.path, name)):
        return submodule
    return value or _from_stars(m, module, name, set() if seen is None else seen)


def registered(m: Machine, home: Module, name: str) -> Value | None:
    """What an empty global dict will hold under this name: the decorated definition so named beside it."""
    project = m.imports.project

    def registers(path: Path) -> bool:
        nodes = definitions(project.parsed(path).tree.body) if project.may_mention(path, name) else ()
        return any(node.name == name and is_registered(node) for node in nodes)

    if name not in home.registrations:
        files = sorted(project.neighbours(home.path), key=lambda path: not name.startswith(path.stem[:4]))
        home.registrations[name] = next(filter(registers, files[:_MAX_NEIGHBOURS]), None)
    module = _imported(m, home, home.registrations[name])
    return own_value(m, module.scope, name) if module else None


def _from_stars(m: Machine, module: Module, name: str, seen: set[Module]) -> Value | None:
    if module in seen or name.startswith("_"):
        return None
    seen.add(module)
    stars = module.scope.variables.get(STARS) or own_value(m, module.scope, STARS)
    unread = None
    latest_first = getattr(stars, "items", ())[::-1]
    for star in sorted(latest_first, key=lambda star: -_likeness(star, name)):
        statement = star.statement
        if not statement.level and _is_unread(statement.module):
            unread = unread or external(f"{statement.module}.{name}")
            continue
        if len(seen) > _MAX_STAR_SEARCH:
            break
        if (path := m.imports.find(statement.module or "", module.path, statement.level)) is None:
            continue
        may_define = path.name == "__init__.py" or path in m.imports.modules
        if may_define or m.imports.project.may_mention(path, name, or_star=True):
            source = _imported(m, module, path)
            if source and (value := module_attribute(m, source, name, seen)):
                return value
    return unread


def _likeness(star: Deferred, name: str) -> int:
    """A package with hundreds of star imports nearly always names each after what it defines."""
    stem = (getattr(star.statement, "module", None) or "").rpartition(".")[2].replace("_", "")
    return len(stem) if name.lower().startswith(stem) else 0
