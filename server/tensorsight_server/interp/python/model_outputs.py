"""What transformers' decorators do to a model's output. Their source is too costly to read."""

from collections.abc import Callable

from ...values import FALSE, NONE, TRUE, Const, Unknown, Value
from ..core.containers import Keywords
from ..core.machine import Machine
from ..core.objects import Object

_COLLECTED = Unknown("it is collected from the layers by hooks")


def with_repacked_output(
    m: Machine, model: Value, kwargs: Keywords, run: Callable[[Keywords], Value]
) -> Value:
    """Adds the states that were asked for, and gives a tuple for `return_dict=False`."""
    config = model.attributes.get("config") if isinstance(model, Object) else None

    def option(name: str) -> Value:
        given, stored = kwargs.get(name, NONE), config.attributes if isinstance(config, Object) else {}
        return given if given != NONE else stored.get(name) or stored.get(f"_{name}", NONE)

    output = run({name: value for name, value in kwargs.items() if name != "return_dict"})
    if not isinstance(output, Object) or not output.is_a("dict"):
        return output
    for name in ("hidden_states", "attentions"):
        if option(f"output_{name}") not in (NONE, FALSE) and output.attributes.get(name, NONE) == NONE:
            m.call_method(output, "__setitem__", Const(name), _COLLECTED)
    if option("return_dict") in (NONE, TRUE):
        return output
    return (
        m.call_method(output, "to_tuple") if option("return_dict") == FALSE else Unknown("it may be a tuple")
    )
