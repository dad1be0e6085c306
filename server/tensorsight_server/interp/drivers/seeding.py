"""Starting from what a real run or a live kernel has seen.

A run's calls come last and add only instances: they neither make a report nor take one away.
"""

from collections.abc import Sequence
from functools import partial

from ...dims import Dim
from ...syntax.outline import parameters
from ...values import Int, Tensor, Unknown, Value
from ..core.containers import Keywords
from ..core.machine import Machine
from ..core.objects import Bound, Class, Module, Object
from ..core.path import Evidence, Root
from ..core.results import LiveModule, ObservedModule
from ..heuristics.definitions import definitions, holds
from ..python.attributes import user_member
from ..python.functions import innermost
from ..python.scopes import module_attribute
from .construction import construct
from .live import LiveObjects
from .roots import enter


def bind_variables(m: Machine, module: Module, variables: Keywords, with_modules: bool) -> None:
    objects = LiveObjects(m, module)
    for name, value in variables.items():
        if with_modules or not (isinstance(value, LiveModule) and (value.children or value.tensors)):
            module.scope.variables[name] = objects.named(name, value, module)


def run_observed(m: Machine, calls: Sequence[ObservedModule]) -> None:
    """The nearest calls that can reach the wanted code: of its class, else of its file, else of any."""
    assert m.module.parsed
    own = [call for call in calls if call.path == m.module.path]
    focused = [
        node.name
        for node in definitions(m.module.parsed.tree.body)
        if m.focus and holds(node, m.focus.lines.start)
    ]
    for call in [call for call in own if call.class_name in focused] or own or calls:
        if module := m.module if call.path == m.module.path else m.imports.module(call.path):
            enter(m, module.scope, Root(Evidence.RUN), partial(_replay, m, module, call))


def _replay(m: Machine, module: Module, call: ObservedModule) -> None:
    cls = module_attribute(m, module, call.class_name)
    if not isinstance(cls, Class):
        return
    objects = LiveObjects(m, m.module)
    instance = _built(m, cls, call, objects)
    forward = user_member(m, cls.ancestors, "forward")
    if not isinstance(instance, Object) or not forward or not (function := innermost(forward)):
        return
    if "training" in call.attributes:
        m.call_method(instance, "train", call.attributes["training"])
    signature = function.node.args
    inputs = {name: objects.value(value) for name, value in call.inputs.items()}
    leading = [node.arg for node in (*signature.posonlyargs, *signature.args)][1:]
    for node, default in parameters(function.node)[1:]:
        if default is None or (signature.vararg and node.arg in leading):
            inputs.setdefault(node.arg, Unknown("it was added after the run"))
    args = tuple(inputs.pop(name) for name in leading[: len(leading) if signature.vararg else 0])
    if signature.vararg and (extra := inputs.pop(signature.vararg.arg, None)):
        args += m.items(extra)
    if signature.kwarg:
        inputs.pop(signature.kwarg.arg, None)
    else:
        inputs = {node.arg: inputs[node.arg] for node, _ in parameters(function.node) if node.arg in inputs}
    m.call(Bound(forward, instance), args, inputs)


def _built(m: Machine, cls: Class, call: ObservedModule, objects: LiveObjects) -> Value:
    """Sizes that the run did not see go in as symbols first, to find the attributes that they end up in."""
    settings = {name: held for name, held in call.attributes.items() if not isinstance(held, Int | Tensor)}
    given = {
        name: objects.value(held)
        for name, held in (settings | call.arguments).items()
        if not isinstance(held, Unknown)
    }
    if missing := [name for name, held in call.arguments.items() if isinstance(held, Unknown)]:
        m.root.guess = f"the run did not record `{missing[0]}`"
    frames = len(m.log.frames)
    instance = construct(m, cls, given)
    for name, seen in call.attributes.items() if isinstance(instance, Object) else ():
        held = m.find_attribute(instance, name)
        root = held.dim.symbol if isinstance(held, Int) else None
        if root in m.root.settings and root and root.label and isinstance(seen, Int):
            m.root.symbols[root.label] = Dim(seen.dim.form).named(root.label, root.origin, m.module)
    if any(size.value is not None for size in m.root.symbols.values()):
        del m.log.frames[frames:]
        return construct(m, cls, given)
    return instance
