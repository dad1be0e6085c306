"""Reading names: locals, enclosing scopes, globals that are evaluated on demand, imports, built-ins.

An imported file is never run from top to bottom. Reading one of its names runs only the statements
that bind that name, outside the trail, so the result serves every later analysis.
"""

import ast
import builtins
import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from math import inf
from pathlib import Path
from typing import TypeVar

from ...rules import canonical, constant
from ...rules.core.records import TorchModes
from ...values import Const, Unknown, Value, lift
from ..core.machine import Evidence, Frame, Machine, Raised, Root
from ..core.natives import ALIASES, CONSTANTS, UNREAD_PACKAGES
from ..core.objects import CONTENT, REGISTRY, Deferred, Dict, Entries, External, Module, Scope
from ..core.trail import Trail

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
    if key in m.evaluating or not statements:
        return {}
    temporary = Scope(scope.module, scope)
    temporary.closure = scope.closure

    def run() -> None:
        for statement in statements:
            temporary.before = statement.lineno
            m.run_block([statement])

    m.evaluating.add(key)
    try:
        in_isolation(m, temporary, run)
    finally:
        m.evaluating.discard(key)
        temporary.before = 0
    return temporary.variables


def in_isolation(m: Machine, scope: Scope, action: Callable[[], T]) -> T | None:
    """Run something whose result outlives the present path. Nothing in it is recorded or reported."""
    saved = m.frame, m.trail, m.root, m.modes, m.doubt, m.catching, m.trying, m.pending, m.site
    # It runs once for many analyses, so it must not count against the call that happens to need it first.
    patience, progress, unsure = m.budget.deadline - m.budget.steps, m.budget.progress, m.unsure
    m.budget.deadline = inf
    m.trail, m.root, m.modes = Trail(), Root(Evidence.WHAT_IF), TorchModes()
    m.doubt, m.catching, m.trying, m.pending = 1, 0, 0, None
    m.frame = Frame(scope, m.root, 0)
    m.frame.owner = scope.module
    try:
        return action()
    except Raised:
        return None
    finally:
        m.frame, m.trail, m.root, m.modes, m.doubt, m.catching, m.trying, m.pending, m.site = saved
        m.budget.deadline, m.budget.progress, m.unsure = m.budget.steps + patience, progress, unsure


def force(m: Machine, value: Value) -> Value:
    if not isinstance(value, Deferred):
        return value
    if value.value is not None:
        return value.value
    key = value.scope, value.alias.name if value.alias else "", value.statement.lineno
    if key in m.evaluating:
        return Unknown("its import is circular")
    m.evaluating.add(key)
    try:
        forced = _evaluate_deferred(m, value)
    finally:
        m.evaluating.discard(key)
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
    if not level and is_known_without_source(name):
        return External(canonical(name))
    path = m.imports.find(name, importer.path, level)
    if path is None and not level and any(package.startswith(f"{name}.") for package in UNREAD_PACKAGES):
        return External(name)
    return _imported(m, importer, path) or Unknown(f"the source of `{'.' * level}{name}` was not found")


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
    value = own_value(m, module.scope, name)
    if value is not None and not isinstance(value, Unknown):
        return value
    if submodule := _imported(m, module, m.imports.project.find_submodule(module.path, name)):
        return submodule
    return value or _from_stars(m, module, name, set() if seen is None else seen)


def registered(m: Machine, home: Module, name: str) -> Value | None:
    """What an empty global dict will hold under this name: the decorated definition so named beside it."""
    definition = re.compile(rf"^@.*register.*\n(?:@.*\n)*(?:def|class) {re.escape(name)}\(", re.MULTILINE)
    project = m.imports.project
    if name not in home.registrations:
        files = sorted(project.neighbours(home.path), key=lambda path: not name.startswith(path.stem[:4]))
        home.registrations[name] = next(
            (
                path
                for path in files[:_MAX_NEIGHBOURS]
                if project.mentions(path, f" {name}(") and definition.search(project.source(path).text)
            ),
            None,
        )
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
        mentions = partial(m.imports.project.mentions, path)
        if path.name == "__init__.py" or path in m.imports.modules or mentions(name) or mentions("import *"):
            source = _imported(m, module, path)
            if source and (value := module_attribute(m, source, name, seen)):
                return value
    return unread


def _likeness(star: Deferred, name: str) -> int:
    """A package with hundreds of star imports nearly always names each after what it defines."""
    stem = (getattr(star.statement, "module", None) or "").rpartition(".")[2].replace("_", "")
    return len(stem) if name.lower().startswith(stem) else 0
