"""Arguments for a function that nothing calls. A tensor starts with no shape, for its uses to fill in."""

from ...syntax.outline import parameters
from ...values import NONE, Seq, Tensor, Value
from ..core.containers import Keywords
from ..core.machine import Machine
from ..core.objects import Function
from ..heuristics import usage
from ..heuristics.guesses import guess_input
from ..heuristics.known_names import CONFIG, SIZE_ARGUMENT
from ..heuristics.signatures import TENSOR_USES, Parameter, Signature
from ..python.annotations import declared_shape
from ..python.functions import default_of
from .construction import (
    MAX_BUILT_DEPTH,
    generalised,
    not_given,
    open_config,
    open_tensor,
    setting_for,
    size_for,
)


def arguments_for(m: Machine, function: Function, skip: int, is_forward: bool) -> Keywords:
    """`skip` is 1 for a method."""
    signature = Signature([function.node])
    arguments: Keywords = {}
    for node, default in parameters(function.node)[skip:]:
        parameter = Parameter(node.arg, node, node.annotation, function.scope, signature)
        value = default_of(m, function, default) if default else None
        is_main = is_forward and (not arguments or node.arg.endswith("input_ids"))
        if value == NONE and (is_main or declared_shape(parameter.annotation)):
            value = None
        if is_forward and value is None and (items := usage.unpacking(function.node, node.arg)):
            parts = (Parameter(item.id, item, None, function.scope, signature) for item in items)
            arguments[node.arg] = Seq(tuple(_input(m, part, is_forward) for part in parts))
            continue
        arguments[node.arg] = (
            _input(m, parameter, is_forward) if value is None else generalised(m, parameter, value)
        )
    main = next(iter(arguments.values()), None)
    if is_forward and isinstance(main, Tensor) and main.rest:
        main.rest.is_main = True
    return arguments


def _input(m: Machine, parameter: Parameter, is_forward: bool) -> Value:
    name, words = (
        parameter.name,
        [word for word in parameter.words if word not in ("Optional", "typing", "None")],
    )
    if declared_shape(parameter.annotation):
        return open_tensor(parameter)
    if any(word.endswith("Tensor") for word in words):
        kind = words[0].lower()
        if kind not in ("list", "tuple", "sequence", "dict", "iterable") or parameter.uses & TENSOR_USES:
            return open_tensor(parameter)
        count = sum(word.endswith("Tensor") for word in words)
        return (
            Seq(tuple(open_tensor(parameter) for _ in range(count)))
            if kind == "tuple" and count > 1
            else not_given(name)
        )
    if words:
        return setting_for(m, parameter, None, MAX_BUILT_DEPTH - bool(CONFIG.fullmatch(name)))
    uses = parameter.uses
    if uses & TENSOR_USES:
        return open_tensor(parameter)
    if usage.SIZE in uses or (SIZE_ARGUMENT.fullmatch(name) and name != "h"):
        return (
            size_for(m, parameter)
            if usage.AXIS not in uses and usage.INDEXED not in uses
            else not_given(name)
        )
    if CONFIG.fullmatch(name) and usage.KEYED not in uses:
        return open_config(m)
    is_list = usage.MEASURED in uses and name != "x"
    if is_list or uses - {usage.INDEXED, usage.HANDED, usage.MEASURED} or not is_forward:
        return not_given(name)
    return open_tensor(parameter)


def optional_input(m: Machine, function: Function, name: str) -> Value:
    """What a variable that is None might be otherwise."""
    node = next((node for node, _ in parameters(function.node) if node.arg == name), None)
    if node is None:
        return not_given(name)
    value = _input(
        m, Parameter(name, node, node.annotation, function.scope, Signature([function.node])), True
    )
    if isinstance(value, Tensor):
        guess_input(m, function, node, value)
    return m.current(value)
