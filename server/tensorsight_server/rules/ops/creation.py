"""Ops that make a tensor from sizes or from Python data."""

from math import ceil

from ...dims import ONE, ZERO, Dim, at_most, less, maximum, unknown_size
from ...values import NONE, Const, Int, Rest, Seq, Shape, Unknown, Value
from ...values.dtypes import CPU, DTYPES, Device, DType
from ...values.tensor import CONTIGUOUS, Layout, Tensor
from ..core import layouts
from ..core.arguments import as_flag, as_size, describe_tuple, is_none, real, to_operand, to_shape
from ..core.broadcasting import broadcast
from ..core.extents import Elements
from ..core.literals import literal_type, measure
from ..core.op import Op
from ..core.promotion import INT64, chosen, default_float, is_complex, is_exact
from ..core.registry import rule
from ..core.results import result
from ..core.wording import describe
from .placement import device_of

LEGACY_TYPES = {
    "FloatTensor": "float32", "DoubleTensor": "float64", "HalfTensor": "float16",
    "BFloat16Tensor": "bfloat16", "LongTensor": "int64", "IntTensor": "int32", "ShortTensor": "int16",
    "CharTensor": "int8", "ByteTensor": "uint8", "BoolTensor": "bool",
}  # fmt: skip


def create(
    op: Op,
    shape: Shape,
    dtype: DType | None,
    options: dict[str, Value],
    like: Tensor | None = None,
    layout: Layout | None = CONTIGUOUS,
) -> Tensor:
    """A new leaf. `options` are the usual keywords, which override `dtype` and the device of `like`."""
    for axis in shape:
        if isinstance(axis, Dim) and (axis.value or 0) < 0:
            op.refuse(
                "size-mismatch", f"{op.subject} is given the negative size {describe(axis)}", None, [axis]
            )
    shape = tuple(axis if isinstance(axis, Rest) else op.stamp(axis, "is set here") for axis in shape)
    dtype = chosen(options.get("dtype", NONE), dtype)
    if op.numpy:
        if _adds_axes(options.get("dtype", NONE)):
            shape = (*shape, Rest("its dtype has axes")) if Rest not in map(type, shape) else (Rest(),)
        return Tensor(shape, dtype, CPU, False, kind="array")
    device = device_of(options.get("device", NONE), like.device if like else op.site.modes.default_device)
    grad = as_flag(options.get("requires_grad", NONE))
    if grad and is_exact(dtype):
        op.report("dtype-mismatch", f"only floating-point tensors can require grad, but this one is {dtype}")
    if "memory_format" in options or "layout" in options:
        layout = None
    return Tensor(shape, dtype, device, grad, True, layout)


def _adds_axes(dtype: Value) -> bool:
    """As NumPy's `(float, 3)` and `"3f4"` do."""
    if isinstance(dtype, Const) and isinstance(dtype.value, str):
        return dtype.value.lstrip("<>=|(")[:1].isdecimal()
    return isinstance(dtype, Seq) and dtype.kind == "tuple"


def _sizes(op: Op, sizes: tuple[Value, ...], options: dict[str, Value]) -> Shape:
    return to_shape(
        op, *(sizes or ([options["size"]] if "size" in options else [Unknown("no size is given")]))
    )


@rule("t: zeros ones empty rand randn")
def filled(op: Op, *sizes: Value, **options: Value) -> Tensor:
    return create(op, _sizes(op, sizes, options), default_float(op), options)


@rule("t: full")
def full(op: Op, size: Shape, fill_value: Value, **options: Value) -> Tensor:
    return create(op, size, literal_type(op, fill_value), options)


@rule("t: randint")
def randint(op: Op, *arguments: Value, **options: Value) -> Tensor:
    return create(op, _sizes(op, () if "size" in options else arguments[-1:], options), INT64, options)


@rule("t: zeros_like ones_like empty_like rand_like randn_like randint_like full_like")
def like(op: Op, input: Tensor, *values: Value, **options: Value) -> Tensor:
    gapless = input.layout is not None and (input.layout.strides is None or not input.layout.order)
    return create(
        op,
        input.shape,
        input.dtype,
        options,
        input,
        layouts.elementwise(input.shape, [input]) if gapless else None,
    )


@rule("m: new_zeros new_ones new_empty")
def new_filled(op: Op, input: Tensor, *sizes: Value, **options: Value) -> Tensor:
    op.inputs.clear()
    return create(op, _sizes(op, sizes, options), input.dtype, options, input)


@rule("m: new_full")
def new_full(op: Op, input: Tensor, size: Shape, fill_value: Value, **options: Value) -> Tensor:
    op.inputs.clear()
    return create(op, size, input.dtype, options, input)


@rule("t: empty_strided empty_permuted")
def empty_strided(op: Op, size: Shape, arrangement: Value, **options: Value) -> Tensor:
    return create(op, size, default_float(op), options, layout=None)


@rule("m: new_empty_strided")
def new_empty_strided(op: Op, input: Tensor, size: Shape, stride: Value, **options: Value) -> Tensor:
    return create(op, size, input.dtype, options, input, None)


@rule("t: scalar_tensor")
def scalar_tensor(op: Op, s: Value, **options: Value) -> Tensor:
    return create(op, (), default_float(op), options)


def range_length(start: Dim, stop: Dim, step: Dim) -> Dim:
    if less(step, 0):
        start, stop, step = stop, start, -step
    span = stop - start
    return span if step.form == 1 else (span + step - 1) // step


@rule("tn: arange")
def arange(op: Op, *arguments: Value, **options: Value) -> Tensor:
    given = [options[name] for name in ("start", "end", "stop") if name in options]
    limits = [*arguments, *given]
    if len(limits) == 1:
        limits.insert(0, Int(ZERO))
    if not 2 <= len(limits) <= 3:
        op.unsure(NONE, "its limits")
    start, stop, step = (*limits, options.get("step", Int(ONE)))[:3]
    first, last, stride = real(start), real(stop), real(step)
    whole = [Int(Dim(int(n))) if isinstance(v, Const) and n is not None and n % 1 == 0 else v
             for v, n in ((start, first), (stop, last), (step, stride))]  # fmt: skip
    if all(isinstance(value, Int) for value in whole):
        length = range_length(*(as_size(value) for value in whole))
        length = length if at_most(0, length) is not False else maximum(length, ZERO)
    elif first is not None and last is not None and stride and abs((last - first) / stride) < 2**63:
        length = Dim(max(ceil((last - first) / stride), 0))
    else:
        length = unknown_size()
    kinds = [literal_type(op, value) for value in (start, stop, step)]
    dtype = None if None in kinds else INT64 if all(map(is_exact, kinds)) else default_float(op)
    if is_exact(chosen(options.get("dtype", NONE), None)) and not all(isinstance(v, Int) for v in whole):
        length = unknown_size()  # the limits are rounded first
    made = create(op, (length,), dtype, options)
    if isinstance(stop, Int) and stride == 1 and made.dtype is INT64 and at_most(1, length) and not op.numpy:
        made.history = Elements(stop.dim)
    return made


@rule("t: linspace logspace")
def linspace(op: Op, start: Value, end: Value, steps: Dim, base: Value = NONE, **options: Value) -> Tensor:
    plain = all(not is_complex(to_operand(op, limit).dtype) for limit in (start, end))
    return create(op, (steps,), default_float(op) if plain else None, options)


@rule("t: eye")
def eye(op: Op, n: Dim, m: Value = NONE, **options: Value) -> Tensor:
    return create(op, (n, n if is_none(m) else as_size(m)), default_float(op), options)


@rule("t: randperm")
def randperm(op: Op, n: Dim, **options: Value) -> Tensor:
    return create(op, (n,), INT64, options)


@rule(
    "t: hann_window hamming_window blackman_window bartlett_window kaiser_window",
    *(
        f"torch.signal.windows.{name}"
        for name in [
            "bartlett",
            "blackman",
            "cosine",
            "exponential",
            "gaussian",
            "general_cosine",
            "general_hamming",
            "hamming",
            "hann",
            "kaiser",
            "nuttall",
        ]
    ),
)
def window(op: Op, window_length: Dim, *settings: Value, **options: Value) -> Tensor:
    return create(op, (window_length,), default_float(op), options)


@rule("t: tril_indices triu_indices")
def triangle_indices(op: Op, row: Dim, col: Dim, offset: Dim = ZERO, **options: Value) -> Tensor:
    count = unknown_size()
    if row.form == col.form and offset.value in (-1, 0, 1):
        inward = offset if op.short_name == "triu_indices" else -offset
        count = (row * (row + 1 - 2 * inward)) // 2 if inward.form != -1 else count
    return create(op, (Dim(2), count), INT64, options)


@rule("t: normal")
def normal(op: Op, mean: Value = NONE, std: Value = NONE, size: Value = NONE, **options: Value) -> Tensor:
    if not is_none(size):
        return create(op, to_shape(op, size), default_float(op), options)
    operands = [to_operand(op, value) for value in (mean, std) if not is_none(value)]
    if not op.inputs:
        op.unsure(mean, "its size")
    drawn = result(op, broadcast(op, operands), op.inputs[0].dtype)
    drawn.requires_grad = drawn.leaf = None
    return drawn


@rule("tm: bernoulli", "t: poisson")
def draw(op: Op, input: Tensor, p: Value = NONE) -> Tensor:
    return result(op, input.shape, input.dtype)


def _largest(data: Seq) -> int | None:
    """Of the integers that are known for certain, in a list or a list of lists."""
    items = (item for row in data.items for item in (row.items if isinstance(row, Seq) else (row,)))
    sizes = (item.dim for item in items if isinstance(item, Int) and not item.dim.guessed)
    return max((size.form for size in sizes if isinstance(size.form, int)), default=None)


@rule("t: tensor")
def tensor(op: Op, data: Value, **options: Value) -> Tensor:
    shape, dtype = measure(op, data)
    source = data if isinstance(data, Tensor) and data.kind != "array" else None
    made = create(op, shape, dtype, options, source, None if isinstance(data, Tensor) else CONTIGUOUS)
    if isinstance(data, Seq) and made.dtype is INT64 and (largest := _largest(data)) is not None:
        made.history = Elements(Dim(largest + 1))
    if made.rank is None and source is None and "device" not in options:
        made.device = made.layout = None  # the data may itself be a tensor
    return made


@rule("t: as_tensor asarray")
def as_tensor(op: Op, data: Value, dtype: Value = NONE, device: Value = NONE, **options: Value) -> Tensor:
    made = tensor(op, data, dtype=dtype, device=device, **options)
    if not isinstance(data, Seq | Int | Const) and not (
        isinstance(data, Tensor) and data.requires_grad is False
    ):
        made.requires_grad = made.leaf = None
    return made


@rule("m: new_tensor")
def new_tensor(op: Op, input: Tensor, data: Value, **options: Value) -> Tensor:
    op.inputs.clear()
    return create(op, measure(op, data)[0], input.dtype, options, input, None)


def _legacy_shape(op: Op, arguments: tuple[Value, ...]) -> Shape:
    if not arguments:
        return (ZERO,)
    first = arguments[0]
    if (
        len(arguments) > 1
        or isinstance(first, Int | Rest)
        or (isinstance(first, Seq) and first.kind == "size")
    ):
        return to_shape(op, *arguments)
    return measure(op, first)[0]


@rule("t: Tensor " + " ".join(LEGACY_TYPES), *(f"torch.cuda.{name}" for name in LEGACY_TYPES))
def legacy_tensor(op: Op, *arguments: Value, **options: Value) -> Tensor:
    dtype = DTYPES[LEGACY_TYPES[op.short_name]] if op.short_name in LEGACY_TYPES else default_float(op)
    made = create(op, _legacy_shape(op, arguments), dtype, options)
    if ".cuda." in op.name:
        made.device = Device("cuda")
    if len(arguments) == 1 and not isinstance(arguments[0], Seq | Int):
        made.layout = None
        if not (isinstance(arguments[0], Tensor) and arguments[0].kind == "array"):
            made.dtype = made.device = made.requires_grad = made.leaf = None  # it may alias a tensor
    return made


@rule("m: new")
def new(op: Op, input: Tensor, *arguments: Value, **options: Value) -> Tensor:
    return create(op, _legacy_shape(op, arguments), input.dtype, options, input, None)


@rule("t: from_numpy")
def from_numpy(op: Op, array: Value) -> Tensor:
    if isinstance(array, Tensor) and array.kind != "array" and array.dtype:
        op.report(
            "bad-argument", f"{op.subject} needs a NumPy array, but {op.label(array)} is a tensor", array
        )
    if isinstance(array, Seq) and array.items:
        message = f"{op.subject} needs a NumPy array, but {op.label(array)} is {describe_tuple(array)}"
        op.refuse("bad-argument", message, array)
    shape, dtype = measure(op, array)
    return Tensor(shape, dtype, CPU, False, True)
