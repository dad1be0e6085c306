"""Abstract Python values. Nothing changes a value once it is built, so values are shared freely."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from typing import Literal, TypeAlias

from ..dims import Dim, symbol

# A float may be NumPy's, which keeps its 64 bits where Python's adapts; or "either" a float or an integer.
Flavour: TypeAlias = Literal["python", "numpy", "either"]


class Value:
    __slots__ = ()


@dataclass(slots=True, unsafe_hash=True)
class Unknown(Value):
    """Any value at all. The reason is a clause for hover: "`foo` has no shape rule"."""

    reason: str
    of_op: bool = field(default=False, compare=False)  # a tensor library made it, so it is likely a tensor


@dataclass(slots=True, eq=False)
class Const(Value):
    """None, a bool, float, complex, str, bytes or `...`. Integers are `Int`."""

    value: object
    flavour: Flavour = "python"

    def __eq__(self, other: object) -> bool:
        return type(other) is Const and type(self.value) is type(other.value) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)


@dataclass(slots=True, unsafe_hash=True)
class Int(Value):
    dim: Dim


@dataclass(slots=True, unsafe_hash=True)
class Scalar(Value):
    """A value of which only the type is known."""

    kind: Literal["bool", "float", "complex", "str"]
    flavour: Flavour = field(default="python", compare=False)


class Rest(Value):
    """An unknown number of axes, printed `...`. Shapes that hold the same object share those axes.

    `count` is the product of their sizes. Ops may teach what a run without a label holds; if it is `free`,
    an input of the code, they also give its axes conventional names.
    """

    __slots__ = ("count", "free", "is_main", "label", "reason")

    def __init__(self, reason: str = "", *, label: str | None = None, free: bool = False) -> None:
        self.reason = reason
        self.label = label
        self.free = free
        self.is_main = False  # all of the first input of a model, which masks and scales are made to fit
        self.count = symbol(None, free=free)

    def __str__(self) -> str:
        return f"*{self.label}" if self.label else "..."

    __repr__ = __str__


Axis: TypeAlias = Dim | Rest
Shape: TypeAlias = tuple[Axis, ...]


@dataclass(slots=True, unsafe_hash=True)
class Seq(Value):
    """A tuple, list or `torch.Size`. A `Rest` among the items stands for any number of sizes."""

    items: tuple[Value, ...]
    kind: Literal["tuple", "list", "size"] = "tuple"
    fields: tuple[str, ...] = ()


@dataclass(slots=True, unsafe_hash=True)
class Repeated(Value):
    """A tuple or list of `count` items that all fit `item`."""

    item: Value
    count: Dim
    is_list: bool = field(default=False, compare=False)  # certainly, so that the code may change it


@dataclass(slots=True, unsafe_hash=True)
class Mapping(Value):
    items: tuple[tuple[Value, Value], ...]


@dataclass(slots=True, unsafe_hash=True)
class Slice(Value):
    start: Value
    stop: Value
    step: Value


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)
BOOL, FLOAT = Scalar("bool"), Scalar("float")


def flavour_of(value: Value) -> Flavour:
    return value.flavour if isinstance(value, Const | Scalar) else "python"


def flavoured(value: Value, flavour: Flavour) -> Value:
    """Anything but a float stays as it is."""
    if isinstance(value, Const) and type(value.value) is float:
        return Const(value.value, flavour)
    return Scalar("float", flavour) if value == FLOAT else value


def unknown_int() -> Int:
    return Int(symbol(None, low=-inf))


def counts(shape: Iterable[Axis]) -> list[Dim]:
    """How many elements lie along each axis, or run of axes."""
    return [axis.count if isinstance(axis, Rest) else axis for axis in shape]


def size_of(shape: Iterable[Axis], kind: Literal["tuple", "list", "size"] = "size") -> Seq:
    return Seq(tuple(axis if isinstance(axis, Rest) else Int(axis) for axis in shape), kind)


def lift(plain: object) -> Value:
    """The value for a plain Python constant, a `Dim`, or a tuple, list or slice of such things."""
    if isinstance(plain, Value):
        return plain
    if isinstance(plain, Dim):
        return Int(plain)
    if type(plain) is int:
        return Int(Dim(plain))
    if isinstance(plain, tuple | list):
        return Seq(tuple(map(lift, plain)), "list" if isinstance(plain, list) else "tuple")
    if isinstance(plain, slice):
        return Slice(lift(plain.start), lift(plain.stop), lift(plain.step))
    return Const(plain)


def truth(answer: bool | None) -> Value:
    return BOOL if answer is None else TRUE if answer else FALSE
