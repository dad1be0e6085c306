"""Layers that a module builds and keeps in a plain list, tuple or dict, where torch does not look for them.

It stays quiet if they are registered by another way too, if they were handed in, if the file sees to their
parameters itself, and for `self.teacher = [model]`, which is how a module is hidden on purpose.
"""

import ast
from collections.abc import Collection, Iterator

from ...rules import Fix, Problem
from ...syntax.mentions import mentions
from ...syntax.outline import Def, all_statements, bound_names, dotted_name
from ...values import Const, Seq, Unknown, Value
from ..core.containers import Dict, ItemRun, List
from ..core.joining import options
from ..core.machine import Machine
from ..core.objects import MODULE, Class, Object
from ..core.reporting import report_misuse
from ..core.sites import CallSite, locate

_REGISTERS = frozenset(["add_module", "register_module", "setattr", "__setattr__", "_modules", "__dict__"])
_LISTINGS = frozenset(["parameters", "named_parameters", "state_dict", "load_state_dict"])
_CONTAINERS = frozenset(["ModuleList", "ModuleDict", "Sequential"])
_ONLY_IN_PYTHON = frozenset(["get", "setdefault", "reverse", "remove", "index", "copy", "sort"])


def held_modules(value: Value, depth: int = 3) -> Iterator[Object]:
    """The modules that a value is, or holds in plain containers."""
    for option in options(value):
        if isinstance(option, Object) and option.is_a(MODULE):
            yield option
        for item in _items(option) if depth else ():
            yield from held_modules(item, depth - (not isinstance(option, ItemRun)))


def _items(value: Value) -> Collection[Value]:
    if isinstance(value, Dict):
        return [*value.entries.known.values(), *filter(None, [value.entries.others])]
    return value.items if isinstance(value, List | Seq | ItemRun) else ()


def check(m: Machine, cls: Class, instance: Object, name: str, hidden: Object) -> None:
    """For an attribute that holds `hidden`, a module with weights to train that nothing registers."""
    module, held = cls.scope.module, instance.attributes[name]
    if not cls.node or not module.parsed or not _REGISTERS.isdisjoint(mentions(cls.node).names):
        return
    methods = {node.name: node for node in cls.node.body if isinstance(node, Def)}
    assignments = [each for each in all_statements(cls.node) if _assigned(each, name)]
    users = [node for key, node in methods.items() if key != "__init__" and name in mentions(node).attributes]
    if not assignments or not users or not _LISTINGS.isdisjoint(methods):
        return
    statement, value = assignments[0], _assigned(assignments[0], name)
    assert value
    is_wrapped = isinstance(value, ast.List | ast.Tuple) and len(value.elts) == 1 == len(_items(held))
    is_own = bool(hidden.made_at and hidden.made_at[1] in ast.walk(cls.node)) or bool(mentions(value).calls)
    if is_wrapped or not is_own or _is_seen_to(module.parsed.tree, name):
        return
    if _trains_itself(hidden) or _may_be_registered(cls.node, instance, name):
        return
    kind = "dict" if isinstance(held, Dict) else "list" if isinstance(held, List) else "tuple"
    container = "ModuleDict" if kind == "dict" else "ModuleList"
    message = (
        f"`self.{name}` keeps layers in a plain {kind}, so `parameters()`, `to()` and `state_dict()` "
        f"miss them: use `nn.{container}`"
    )
    bases = (dotted_name(base) or "" for base in cls.node.bases)
    prefix = next((base.removesuffix("Module") for base in bases if base.endswith("nn.Module")), None)
    fix = None
    if prefix and len(assignments) == 1 and _can_wrap(cls.node, name, value, held):
        template = "({})" if not isinstance(value, ast.Tuple) else "(({}))"
        fix = Fix(f"Wrap it in `{prefix}{container}`", locate(module, value), prefix + container + template)
    target = (
        statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", value)
    )
    problem = Problem("unregistered-submodules", "warning", message, fix=fix)
    report_misuse(m, problem, CallSite(module, target, m.path.modes))


def _assigned(statement: ast.stmt, name: str) -> ast.expr | None:
    match statement:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
            return value if dotted_name(target) == f"self.{name}" else None
    return None


def _trains_itself(module: Object) -> bool:
    """As a layer with an optimizer of its own does."""
    nodes = (cls.node for cls in module.ancestors if isinstance(cls, Class) and cls.node)
    return any("step" in mentions(node).called for node in nodes)


def _may_be_registered(cls: ast.ClassDef, instance: Object, name: str) -> bool:
    """Whether an attribute that is not known was made from the list, or from a variable that went into it."""
    statements = [each for each in all_statements(cls) if not hasattr(each, "body")]
    filling = [each for each in statements if name in mentions(each).attributes]
    variables = {target for each in statements for target in bound_names(each)} - {"self"}
    sources = {name}.union(*(mentions(each).names & variables for each in filling))
    return any(
        (value := _assigned(statement, other)) and not sources.isdisjoint(mentions(value).names)
        for other, held in instance.attributes.items()
        if Unknown in map(type, options(held))
        for statement in statements
    )


def _is_seen_to(tree: ast.Module, name: str) -> bool:
    """Whether a statement, or a loop over the attribute, takes its parameters or puts it in a container."""
    for statement in all_statements(tree):
        head = statement.iter if isinstance(statement, ast.For) else statement
        if not hasattr(head, "body") and name in mentions(head).attributes:
            own = (
                _CONTAINERS
                if _assigned(statement, name) or f"self.{name}.append" in mentions(head).calls
                else ()
            )
            if not (_LISTINGS | _CONTAINERS).difference(own).isdisjoint(mentions(statement).names):
                return True
    return False


def _can_wrap(cls: ast.ClassDef, name: str, value: ast.expr, held: Value) -> bool:
    """Whether torch's container takes these items, and does all that the class asks of Python's."""
    items = [each for item in _items(held) for each in (item.items if isinstance(item, ItemRun) else [item])]
    if not all(isinstance(item, Object) and item.is_a(MODULE) for item in items):
        return False
    if isinstance(held, Dict):
        keys = [key.value if isinstance(key, Const) else None for key in held.entries.known]
        if held.entries.others or not all(isinstance(key, str) and key and "." not in key for key in keys):
            return False
    if not mentions(cls).calls.isdisjoint(f"self.{name}.{method}" for method in _ONLY_IN_PYTHON):
        return False
    return not isinstance(value, ast.Name) or not any(  # it would be copied before it is filled
        isinstance(node, ast.Name) and node.id == value.id and node.lineno > value.lineno
        for node in ast.walk(cls)
    )
