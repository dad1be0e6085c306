"""Small helpers that wrap, call or pass on what they are given: `functools`, `operator` and their like."""

from collections.abc import Callable

from ....values import Const, Seq, Unknown, Value
from ...core.containers import List
from ...core.joining import is_fixed
from ...core.machine import Machine
from ...core.natives import ALIASES, NATIVES, members, model_class, native
from ...core.objects import PART_OF_MODULE, External, Function, Native
from ...python.arithmetic import binary
from .instances import instance_of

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
    "rich.progress.track",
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
    return instance_of(External("object"), {})


@native("functools.reduce")
def reduced(m: Machine, function: Value, iterable: Value, *initial: Value) -> Value:
    items = (*initial, *m.items(iterable))
    if not items or not is_fixed(items):
        is_lookup = function == External("getattr")
        return PART_OF_MODULE if is_lookup else Unknown("it is reduced from a sequence of unknown length")
    result = items[0]
    for item in items[1:]:
        result = m.call(function, (result, item))
    return result


@native("operator.attrgetter")
def attribute_getter(m: Machine, path: Value) -> Value:
    names = m.call_method(path, "split", Const("."))
    return Native(lambda m, owner: reduced(m, External("getattr"), names, owner))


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


def _tuple_maker(count: int) -> Callable[..., Value]:
    def model(m: Machine, value: Value) -> Value:
        return Seq(m.items(value) if isinstance(value, Seq | List) else (value,) * count)

    return model


for _count, _name in enumerate(("_single", "_pair", "_triple", "_quadruple"), 1):
    NATIVES[f"torch.nn.modules.utils.{_name}"] = _tuple_maker(_count)
