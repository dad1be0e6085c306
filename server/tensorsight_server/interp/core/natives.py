"""The tables that models of libraries fill and the interpreter reads.

A native is an ordinary function that takes the machine and then the call's arguments, so keywords bind for
free. A method is registered under its class's name and takes the receiver first.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from ...values import Value

F = TypeVar("F", bound=Callable[..., Any])

NATIVES: dict[str, Callable[..., Value]] = {}
PROPERTIES: dict[str, Callable[..., Value]] = {}
BASES: dict[str, tuple[str, ...]] = {}  # every modelled class, with its ancestors in lookup order

ALIASES: dict[str, str] = {}  # other names of what is modelled

REPLACED: set[str] = set()  # as `package.name`: definitions that a model stands in for
CLASS_METHODS: set[str] = set()  # the natives that take the class first
CONSTANTS: dict[str, object] = {
    "typing.TYPE_CHECKING": True,  # lazy packages list their real exports under it
    "math.pi": math.pi,
    "math.e": math.e,
    "math.tau": math.tau,
    "math.inf": math.inf,
    "math.nan": math.nan,
}


def native(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        NATIVES.update(dict.fromkeys(names, function))
        return function

    return register


def gives(answer: Value, *names: str) -> None:
    """For functions that change nothing, and whose result does not depend on their arguments."""
    native(*names)(lambda m, /, *args, **kwargs: answer)


def native_property(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        PROPERTIES.update(dict.fromkeys(names, function))
        return function

    return register


def members(owners: str, names: str) -> list[str]:
    """Every `owner.name`, from two lists separated by spaces."""
    return [f"{owner}.{name}" for owner in owners.split() for name in names.split()]


def model_class(name: str, *bases: str) -> None:
    lines = [(base, *BASES.get(base, ())) for base in bases]
    BASES[name] = tuple(dict.fromkeys(ancestor for line in lines for ancestor in line))
