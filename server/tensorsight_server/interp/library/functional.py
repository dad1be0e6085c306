"""functools, itertools, operator, copy and the like."""

from collections.abc import Callable
from itertools import product

from ...dims import ZERO, Dim, at_most, unknown_size
from ...values import NONE, Int, Layer, Seq, Slice, Tensor, Unknown, Value
from ..arithmetic import binary
from ..budget import MAX_ITEMS
from ..joining import count_items, is_fixed, typical_item
from ..machine import Machine
from ..objects import MODULE, Dict, Entries, External, Function, Items, List, Native, Object, Run
from ..sequences import known_int, repeat, slice_items, some_items, zip_items
from .builtins import as_size, iterator, make_slice
from .registry import ALIASES, NATIVES, members, model_class, native

_MOST_REPEATS = 16

for _name in ("enum.Enum", "abc.ABC", "Exception"):
    model_class(_name)
ALIASES.update(dict.fromkeys(["enum.IntEnum", "enum.StrEnum"], "enum.Enum"))
ALIASES.update(
    {f"typing_extensions.{name}": f"typing.{name}" for name in ("NamedTuple", "Generic", "Protocol", "cast")}
)


@native("functools.partial")
def make_partial(m: Machine, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    def model(m: Machine, /, *more: Value, **others: Value) -> Value:
        return m.call(function, (*args, *more), kwargs | others, None if args else m.site)

    keywords = m.call(External("dict"), (), kwargs)
    return Native(model, attributes={"func": function, "args": Seq(args), "keywords": keywords})


@native("functools.wraps")
def wraps(m: Machine, wrapped: Value, **options: Value) -> Value:
    def model(m: Machine, wrapper: Value) -> Value:
        if isinstance(wrapper, Function):
            wrapper.attributes["__wrapped__"] = wrapped
        return wrapper

    return Native(model)


@native(
    *members("tqdm tqdm.auto tqdm.autonotebook tqdm.notebook", "tqdm"),
    *members("torch", "compile jit.script jit.trace nn.SyncBatchNorm.convert_sync_batchnorm"),
    *members("torch.nn.utils torch.nn.utils.parametrizations", "weight_norm spectral_norm"),
    "functools.update_wrapper",
)
def first_argument(m: Machine, value: Value | None = None, *args: Value, **options: Value) -> Value:
    return value or options.get("iterable") or Unknown("it is given no argument")


@native("typing.cast", "torch.jit.annotate")
def second_argument(m: Machine, kind: Value, value: Value) -> Value:
    return value


@native("contextlib.contextmanager")
def context_manager(m: Machine, function: Value) -> Value:
    return Native(lambda m, *args, **kwargs: Unknown("it is a context manager"), function)


@native("enum.auto")
def member(m: Machine) -> Value:
    return Object(External("object"), (External("object"),))


@native("functools.reduce")
def reduced(m: Machine, function: Value, iterable: Value, *initial: Value) -> Value:
    items = (*initial, *m.items(iterable))
    if not items or not is_fixed(items):
        return Unknown("it is reduced from a sequence of unknown length")
    result = items[0]
    for item in items[1:]:
        result = m.call(function, (result, item))
    return result


def _operator(sign: str) -> Callable[..., Value]:
    return lambda m, left, right: binary(m, sign, left, right)


for _name, _sign in (
    ("add", "+"),
    ("sub", "-"),
    ("mul", "*"),
    ("floordiv", "//"),
    ("truediv", "/"),
    ("matmul", "@"),
):
    NATIVES[f"operator.{_name}"] = _operator(_sign)


@native("itertools.chain")
def chained(m: Machine, *iterables: Value) -> Value:
    return iterator(m, _flattened(m, iterables))


@native("itertools.chain.from_iterable")
def flattened(m: Machine, iterables: Value) -> Value:
    return iterator(m, _flattened(m, m.items(iterables)))


def _flattened(m: Machine, groups: Items) -> Items:
    items: Items = ()
    for group in groups:
        items += (Run(_flattened(m, group.items), group.count),) if isinstance(group, Run) else m.items(group)
    return items


@native("itertools.repeat")
def repeated(m: Machine, value: Value, times: Value = NONE) -> Value:
    return iterator(m, repeat((value,), as_size(times)))


@native("itertools.cycle")
def cycled(m: Machine, iterable: Value) -> Value:
    items = m.items(iterable)
    return iterator(m, (Run(items, Dim(MAX_ITEMS) + unknown_size()),) if items else ())


@native("itertools.count")
def counted(m: Machine, *args: Value) -> Value:
    rises = all(isinstance(arg, Int) and at_most(0, arg.dim) for arg in args)
    return iterator(m, some_items(Int(unknown_size()) if rises else Unknown("it is a running count")))


@native("itertools.islice")
def sliced(m: Machine, iterable: Value, first: Value, stop: Value | None = None, step: Value = NONE) -> Value:
    items = m.items(iterable)
    if isinstance(iterable, List) and iterable.kind == "iterator" and items:
        m.set_items(iterable, some_items(typical_item(items)))
    return iterator(m, slice_items(items, make_slice(m, first, stop, step)))


@native("itertools.pairwise")
def pairwise(m: Machine, iterable: Value) -> Value:
    items = m.items(iterable)
    return iterator(m, zip_items([items, slice_items(items, Slice(Int(Dim(1)), NONE, NONE))]))


@native("itertools.product")
def combined(m: Machine, *iterables: Value, repeat: Value | None = None) -> Value:
    times = known_int(repeat) if repeat else 1
    if times is None or times > _MOST_REPEATS:
        return Unknown("it is not known how long its tuples are")
    columns = [m.items(iterable) for iterable in iterables] * times
    count = Dim(1)
    for column in columns:
        count = count * count_items(column)
    if count.value is not None and count.value <= MAX_ITEMS and all(map(is_fixed, columns)):
        return iterator(m, tuple(map(Seq, product(*columns))))
    return iterator(m, (Run((Seq(tuple(map(typical_item, columns))),), count),))


@native("itertools.accumulate")
def accumulated(m: Machine, iterable: Value) -> Value:
    items, totals = m.items(iterable), list[Value]()
    if not is_fixed(items):
        return iterator(m, some_items(Unknown("it is a running total")))
    for item in items:
        totals.append(binary(m, "+", totals[-1] if totals else Int(ZERO), item))
    return iterator(m, tuple(totals))


def _tuple_maker(count: int) -> Callable[..., Value]:
    def model(m: Machine, value: Value) -> Value:
        return Seq(m.items(value) if isinstance(value, Seq | List) else (value,) * count)

    return model


for _count, _name in enumerate(("_single", "_pair", "_triple", "_quadruple"), 1):
    NATIVES[f"torch.nn.modules.utils.{_name}"] = _tuple_maker(_count)


@native("copy.copy")
def shallow_copy(m: Machine, value: Value) -> Value:
    return _copy(m, value, {}, deep=False)


@native("copy.deepcopy")
def deep_copy(m: Machine, value: Value) -> Value:
    return _copy(m, value, {}, deep=True)


def _copy(m: Machine, value: Value, copies: dict[int, Value], deep: bool, top: bool = True) -> Value:
    if id(value) in copies or not (deep or top):
        return copies.get(id(value), value)
    m.budget.spend()

    def inner(held: Value) -> Value:
        return _copy(m, held, copies, deep, top=False)

    if isinstance(value, Object | List | Dict):
        made = (
            Object(value.cls, value.ancestors, made_at=value.made_at, names=list(value.names))
            if isinstance(value, Object)
            else List(value.kind) if isinstance(value, List) else Dict()
        )  # fmt: skip
        copies[id(value)] = made
        m.layers_built += isinstance(value, Object) and value.is_a(MODULE)
        for name, held in list(value.attributes.items()):
            m.trail.write(made.attributes, name, inner(held))
        return made
    if isinstance(value, Seq):
        return Seq(tuple(map(inner, value.items)), value.kind, value.fields)
    if isinstance(value, Run):
        return Run(tuple(map(inner, value.items)), value.count, value.index)
    if isinstance(value, Entries):
        return Entries({key: inner(held) for key, held in value.known.items()}, value.others)
    if isinstance(value, Layer):
        return Layer(value.name, value.settings, {key: inner(held) for key, held in value.tensors.items()})
    current = m.current(value)
    return current.copy() if isinstance(current, Tensor) else value
