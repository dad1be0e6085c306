"""The table of rules, and how a call's arguments reach one.

A rule is a function of an `Op` and torch's own parameters, so keyword calls bind for free. Each
parameter's annotation picks its converter in `arguments`.
"""

from collections.abc import Callable, Mapping, Sequence
from inspect import CO_VARARGS, CO_VARKEYWORDS
from typing import Any, TypeVar

from ...values import Tensor, Value
from .arguments import CONVERTERS
from .op import Op, Unsure

Function = TypeVar("Function", bound=Callable[..., Any])

# The prefixes that stand for namespaces in `rule`.
_NAMESPACES = {
    "t": "torch.", "m": "Tensor.", "f": "torch.nn.functional.", "l": "torch.linalg.", "s": "torch.special.",
    "n": "numpy.", "a": "ndarray.",
}  # fmt: skip
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
_IGNORED = frozenset({"out", "generator", "non_blocking", "pin_memory"})


class Rule:
    """`context` counts the function's first parameters, which are not the call's arguments."""

    def __init__(self, function: Callable[..., Any], context: int = 1, broadcasts: bool = False) -> None:
        code, hints = function.__code__, function.__annotations__
        named = code.co_argcount + code.co_kwonlyargcount
        self.function = function
        self.broadcasts = broadcasts  # the result has the shape that all its inputs broadcast to
        self.positional = code.co_varnames[context : code.co_argcount]
        self.converters = {name: CONVERTERS[hints[name]] for name in code.co_varnames[context:named]}
        self.rest = (CONVERTERS[hints[code.co_varnames[named]]],) if code.co_flags & CO_VARARGS else None
        self.keywords = bool(code.co_flags & CO_VARKEYWORDS)
        self.required = self.positional[: len(self.positional) - len(function.__defaults__ or ())] + tuple(
            name
            for name in code.co_varnames[code.co_argcount : named]
            if name not in (function.__kwdefaults__ or ())
        )
        self.gives_tensor = hints["return"] is Tensor

    def apply(self, op: Op, args: Sequence[Value], kwargs: Mapping[str, Value], *context: object) -> Any:
        if len(args) > len(self.positional) and self.rest is None:
            raise _unfit(op)
        given = self.positional[: len(args)]
        bound = []
        for index, value in enumerate(args):
            convert = self.converters[given[index]] if index < len(given) else self.rest and self.rest[0]
            bound.append(convert(op, value) if convert else value)
        named = {}
        for name, value in kwargs.items():
            if name not in self.converters and _SYNONYMS.get(name) in self.converters:
                name = _SYNONYMS[name]
            if name in self.converters and name not in given:
                convert = self.converters[name]
                named[name] = convert(op, value) if convert else value
            elif self.keywords and name not in given:
                named[name] = value
            elif name not in _IGNORED:
                raise _unfit(op)
        if any(name not in named and name not in given for name in self.required):
            raise _unfit(op)
        return self.function(op, *context, *bound, **named)


def _unfit(op: Op) -> Unsure:
    return Unsure(f"`{op.short_name}` is called in a form that has no shape rule")


RULES: dict[str, Rule] = {}


def rule(*groups: str, broadcasts: bool = False) -> Callable[[Function], Function]:
    """Registers a rule. A group is qualified names, or "tm: add sub" for `torch.` and `Tensor.` and so on."""

    def register(function: Function) -> Function:
        made = Rule(function, broadcasts=broadcasts)
        for group in groups:
            spaces, _, names = group.rpartition(":")
            for prefix in [_NAMESPACES[space] for space in spaces] or [""]:
                for name in names.split():
                    assert prefix + name not in RULES, f"two rules for {prefix + name}"
                    RULES[prefix + name] = made
        return function

    return register
