"""Turns abstract values into the types that rules declare for their parameters.

A parameter typed `int`, `bool` or `str` must be known, or the result is unknown. `Dim`, `Flag` and `Tensor`
accept anything, and stand in for what is not known.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from ...dims import Dim, unknown_size
from ...values import Axis, Const, Int, Repeated, Rest, Seq, Shape, Unknown, Value, flavour_of
from ...values.tensor import Tensor, unknown_tensor
from .axes import MOST_AXES, TOO_MANY_AXES
from .crossing import require_tensor
from .literals import doubt_if_tuple, measure, number, scalar_number
from .op import Op, Unsure
from .wording import describe

Operand: TypeAlias = Annotated[Tensor, "or a Python number"]
Flag: TypeAlias = Annotated[bool | None, "None if it is not known"]
Ints: TypeAlias = tuple[int, ...]
Sizes: TypeAlias = tuple[Dim, ...]

MOST_ITEMS = 256


def is_none(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def real(value: Value) -> float | None:
    """The number, if it is known."""
    if isinstance(value, Int):
        return value.dim.value
    return value.value if isinstance(value, Const) and isinstance(value.value, int | float) else None


def describe_tuple(value: Seq) -> str:
    if value.fields:
        return f"({', '.join(value.fields)}): take `.{value.fields[0]}`"
    advice = "use `torch.tensor`" if all(map(number, value.items)) else "take one of its items"
    return f"a {value.kind} of {len(value.items)}: {advice}"


def refuse_sequence(op: Op, value: Seq) -> None:
    if value.items and all(isinstance(item, Tensor | Seq) or number(item) for item in value.items):
        message = f"{op.subject} needs a tensor, but {op.label(value)} is {describe_tuple(value)}"
        fix = op.method_fix(value, "values") if value.fields[:1] == ("values",) else None
        op.report("not-a-tensor", message, value, fix=fix, anchored=True)


def _is_first_input(op: Op, value: Value) -> bool:
    return op.name.startswith("torch.nn.") and bool(op.args) and op.args[0] is value


def to_tensor(op: Op, value: Value) -> Tensor:
    if isinstance(value, Tensor):
        if value.kind == "array" and not op.numpy and op.name.startswith("torch."):
            require_tensor(op, value, op.subject)
        tensor = value
    elif op.numpy and not isinstance(value, Unknown):
        tensor = Tensor(*measure(op, value), kind="array")
    elif isinstance(value, Seq) and value.kind != "size":
        refuse_sequence(op, value)
        tensor = unknown_tensor(f"{op.subject} is not given a tensor")
    else:
        if isinstance(value, Const) and isinstance(value.value, str) and _is_first_input(op, value):
            message = f"{op.subject} needs a tensor, but {op.label(value)} is the string {value.value[:40]!r}"
            op.report(
                "not-a-tensor",
                message + ": unpacking a dict or a model's output gives its keys",
                value,
                anchored=True,
            )
        tensor = unknown_tensor(
            value.reason if isinstance(value, Unknown) else "it is not known to be a tensor"
        )
    op.inputs.append(tensor)
    return tensor


def to_operand(op: Op, value: Value) -> Tensor:
    if isinstance(value, Tensor):
        if value.kind == "array" and not value.shape and not op.numpy:
            return scalar_number(value.dtype)
        op.inputs.append(value)
        return value
    if op.numpy and flavour_of(value) == "numpy":
        return to_tensor(op, value)
    return number(value) or to_tensor(op, value)


def as_size(value: Value) -> Dim:
    if isinstance(value, Int):
        return value.dim
    if isinstance(value, Const) and isinstance(value.value, int):
        return Dim(int(value.value))
    return unknown_size()


def to_int(op: Op, value: Value) -> int:
    known = as_size(value).value
    if known is None:
        op.unsure(value, "its integer arguments")
    return known


def as_flag(value: Value) -> bool | None:
    if isinstance(value, Const):
        return bool(value.value)
    return bool(value.dim.value) if isinstance(value, Int) and value.dim.value is not None else None


def to_bool(op: Op, value: Value) -> bool:
    known = as_flag(value)
    if known is None:
        op.unsure(value, "its flags")
    return known


def to_str(op: Op, value: Value) -> str:
    if not (isinstance(value, Const) and isinstance(value.value, str)):
        op.unsure(value, "its text arguments")
    return value.value


def items_of(op: Op, value: Value) -> Sequence[Value]:
    """The items of a sequence of known length, or a lone integer as one item."""
    if isinstance(value, Seq) and Rest not in map(type, value.items):
        return value.items
    if isinstance(value, Repeated) and value.count.value is not None and value.count.value <= MOST_ITEMS:
        return (value.item,) * value.count.value
    if not isinstance(value, Int):
        op.unsure(value, "the length of its list argument")
    doubt_if_tuple(op, value)
    return (value,)


def to_ints(op: Op, value: Value) -> Ints:
    return tuple(to_int(op, item) for item in items_of(op, value))


def to_sizes(op: Op, value: Value) -> Sizes:
    return tuple(as_size(item) for item in items_of(op, value))


def to_tensors(op: Op, value: Value) -> list[Tensor]:
    return [to_tensor(op, item) for item in items_of(op, value)]


def require_one_each(op: Op, numbers: Value, wanted: Dim, role: str, hint: str = "") -> None:
    """For a list or a vector with one number for each of `wanted` things."""
    count = None
    if isinstance(numbers, Tensor) and numbers.rank == 1 and not numbers.guessed:
        count = numbers.numel
    elif isinstance(numbers, Seq) and all(isinstance(item, Int) for item in numbers.items):
        count = Dim(len(numbers.items))
    if count and op.differ(count, wanted):
        message = f"{op.subject} needs {describe(wanted)} {role}, but is given {describe(count)}{hint}"
        op.report("size-mismatch", message, numbers, (wanted, count))


def require_whole(op: Op, sizes: Value) -> None:
    for size in sizes.items if isinstance(sizes, Seq) else (sizes,):
        if isinstance(size, Const) and isinstance(size.value, float):
            message = (
                f"{op.subject} needs integer sizes, but is given the float {size.value}: use `//` or `int`"
            )
            op.report("bad-argument", message, sizes, anchored=True)


def to_shape(op: Op, *values: Value) -> Shape:
    """A shape given as one sequence, or spread over several arguments."""
    for value in values:
        require_whole(op, value)
    if len(values) == 1 and isinstance(values[0], Int):
        doubt_if_tuple(op, values[0])
    elif len(values) == 1 and not isinstance(values[0], Rest):
        whole = values[0]
        if isinstance(whole, Tensor) and whole.rank == 0:
            return (unknown_size(),)
        if not isinstance(whole, Seq | Repeated):
            return (Rest(whole.reason if isinstance(whole, Unknown) else "the sizes are not known"),)
        values = whole.items if isinstance(whole, Seq) else tuple(items_of(op, whole))
    if len(values) > MOST_AXES:
        raise Unsure(TOO_MANY_AXES)
    shape: list[Axis] = [value if isinstance(value, Rest) else as_size(value) for value in values]
    runs = [index for index, axis in enumerate(shape) if isinstance(axis, Rest)]
    if len(runs) > 1:
        shape[runs[0] : runs[-1] + 1] = [Rest("it joins two shapes of unknown length")]
    return tuple(shape)


def per_axis(op: Op, value: Value, count: int) -> Sizes:
    """One size for each of `count` axes, from a number or a sequence, as `kernel_size` is given."""
    if not isinstance(value, Seq):
        return (
            (as_size(value),) * count
            if isinstance(value, Int)
            else tuple(unknown_size() for _ in range(count))
        )
    sizes = to_sizes(op, value)
    if len(sizes) not in (1, count):
        op.unsure(value, f"{count} sizes, not {len(sizes)}")
    return sizes * (count // len(sizes))


Converter: TypeAlias = Callable[[Op, Value], Any]


def _optional(convert: Converter) -> Converter:
    return lambda op, value: None if is_none(value) else convert(op, value)


CONVERTERS: dict[object, Converter | None] = {
    Value: None,
    Tensor: to_tensor,
    Tensor | None: _optional(to_tensor),
    Operand: to_operand,
    Operand | None: _optional(to_operand),
    list[Tensor]: to_tensors,
    Dim: lambda op, value: as_size(value),
    int: to_int,
    int | None: _optional(to_int),
    bool: to_bool,
    Flag: lambda op, value: as_flag(value),
    str: to_str,
    str | None: _optional(to_str),
    Ints: to_ints,
    Ints | None: _optional(to_ints),
    Sizes: to_sizes,
    Sizes | None: _optional(to_sizes),
    Shape: to_shape,
}
