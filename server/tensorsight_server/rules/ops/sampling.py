"""`numpy.random`."""

from ...values import FLOAT, NONE, Int, Tensor, TorchLayer, Value
from ..core.arguments import is_none, to_shape
from ..core.axes import exactly
from ..core.literals import measure, number
from ..core.op import Op, Unsure
from ..core.promotion import FLOAT64, INT64
from ..core.registry import rule
from ..core.results import result
from .conversion import python_number
from .creation import create


@rule("numpy.random.rand numpy.random.randn")
def random(op: Op, *sizes: Value) -> Value:
    return create(op, to_shape(op, *sizes), FLOAT64, {}) if sizes else FLOAT


# The position of `size` among each distribution's arguments, and the dtype of its samples.
_DISTRIBUTIONS = {
    "random": (0, FLOAT64), "random_sample": (0, FLOAT64), "standard_normal": (0, FLOAT64),
    "exponential": (1, FLOAT64), "normal": (2, FLOAT64), "uniform": (2, FLOAT64), "beta": (2, FLOAT64),
    "gamma": (2, FLOAT64), "lognormal": (2, FLOAT64), "laplace": (2, FLOAT64), "poisson": (1, INT64),
    "binomial": (2, INT64), "randint": (2, INT64), "integers": (2, INT64),
}  # fmt: skip


@rule(*(f"numpy.random.{name}" for name in _DISTRIBUTIONS))
def sample(op: Op, *arguments: Value, **options: Value) -> Value:
    at, dtype = _DISTRIBUTIONS[op.short_name]
    size = arguments[at] if at < len(arguments) else options.pop("size", NONE)
    if not is_none(size):
        return create(
            op, to_shape(op, size), dtype, {"dtype": (*arguments[at + 1 :], options.get("dtype", NONE))[0]}
        )
    if not all(map(number, (*arguments[:at], *options.values()))):
        raise Unsure("the distribution's parameters decide the shape")
    return python_number(dtype)


@rule("numpy.random.permutation")
def permutation(op: Op, x: Value) -> Tensor:
    shape, dtype = ((x.dim,), INT64) if isinstance(x, Int) else measure(op, x)
    return result(op, shape, dtype)


@rule("numpy.random.choice")
def choice(op: Op, a: Value, size: Value = NONE, replace: Value = NONE, p: Value = NONE) -> Value:
    shape, dtype = ((a.dim,), INT64) if isinstance(a, Int) else measure(op, a)
    if is_none(size) or Tensor(shape).rank != 1:
        raise Unsure("it is a random choice")
    return result(op, to_shape(op, size), dtype)


@rule("numpy.random.default_rng numpy.random.RandomState")
def generator(op: Op, seed: Value = NONE) -> Value:
    """Its methods are the functions of `numpy.random`."""
    return TorchLayer("numpy.random", {}, {})


@rule("numpy.random.multivariate_normal")
def multivariate_normal(op: Op, mean: Tensor, cov: Value, size: Value = NONE) -> Tensor:
    return result(op, (*(() if is_none(size) else to_shape(op, size)), *exactly(op, mean, 1)), FLOAT64)
