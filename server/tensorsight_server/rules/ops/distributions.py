"""`torch.distributions`. Each is held as a `TorchLayer` whose settings are its public attributes."""

from typing import TypeGuard

from ...values import CPU, NONE, Shape, Tensor, TorchLayer, Value, size_of
from ..core.arguments import is_none, to_operand, to_shape, to_tensor
from ..core.axes import find_rest, trailing
from ..core.broadcasting import broadcast, broadcast_shapes
from ..core.op import Op, Unsure
from ..core.promotion import INT64, default_float
from ..core.registry import rule
from ..core.results import result

PACKAGE = "torch.distributions."
_ELEMENTWISE = (
    "Normal LogNormal Laplace Cauchy Gumbel Uniform Beta Gamma Exponential Poisson Bernoulli Geometric "
    "HalfNormal StudentT"
)


def _distribution(op: Op, batch: Shape, event: Shape = ()) -> TorchLayer:
    mean = result(op, _joined(batch, event), op.inputs[0].dtype if op.inputs else default_float(op))
    mean.requires_grad, mean.leaf, mean.history = None, None, None
    mean.guessed = op.guessed
    settings: dict[str, Value] = {"batch_shape": size_of(batch), "event_shape": size_of(event)}
    return TorchLayer(op.name, settings | dict.fromkeys(("mean", "stddev", "variance"), mean), {})


def _joined(front: Shape, back: Shape) -> Shape:
    if find_rest(front) is not None and find_rest(back) is not None:
        raise Unsure("it joins two shapes of unknown length")
    return front + back


def _parameters(op: Op, given: tuple[Value, ...], named: dict[str, Value]) -> list[Tensor]:
    named.pop("validate_args", None)
    found = [to_operand(op, value) for value in (*given, *named.values()) if not is_none(value)]
    if not found:
        raise Unsure("the distribution is given no parameters")
    return found


@rule(*(PACKAGE + name for name in _ELEMENTWISE.split()))
def elementwise(op: Op, *given: Value, **named: Value) -> Value:
    return _distribution(op, broadcast(op, _parameters(op, given, named)))


@rule(*(PACKAGE + name for name in ("Categorical", "OneHotCategorical", "Dirichlet")))
def over_classes(op: Op, *given: Value, **named: Value) -> Value:
    scores = _parameters(op, given, named)[0]
    batch, classes = trailing(op, scores, 1)
    made = _distribution(op, batch, () if op.short_name == "Categorical" else classes)
    made.settings["probs"] = made.settings["logits"] = Tensor(
        (*batch, *classes), scores.dtype, guessed=op.guessed
    )
    return made


@rule(PACKAGE + "MultivariateNormal")
def multivariate(op: Op, *given: Value, **named: Value) -> Value:
    loc, matrix = (
        to_tensor(op, given[0] if given else named.pop("loc", NONE)),
        _parameters(op, given[1:], named)[0],
    )
    batch, event = trailing(op, loc, 1)
    return _distribution(op, broadcast_shapes(op, batch, trailing(op, matrix, 2)[0], loc, matrix), event)


@rule(PACKAGE + "Independent")
def independent(op: Op, base_distribution: Value, reinterpreted_batch_ndims: int, **named: Value) -> Value:
    if not _is_distribution(base_distribution):
        raise Unsure("the distribution is not known")
    batch, event = (to_shape(op, base_distribution.settings[key]) for key in ("batch_shape", "event_shape"))
    mean = to_tensor(op, base_distribution.settings["mean"])
    kept, moved = trailing(op, mean.with_shape(batch), max(reinterpreted_batch_ndims, 0))
    shapes = {"batch_shape": size_of(kept), "event_shape": size_of(moved + event)}
    return TorchLayer(base_distribution.name, base_distribution.settings | shapes, {})


def _is_distribution(value: Value) -> TypeGuard[TorchLayer]:
    return isinstance(value, TorchLayer) and value.name.startswith(PACKAGE)


def call(op: Op, distribution: TorchLayer, name: str) -> Tensor:
    mean = to_tensor(op, distribution.settings["mean"])
    batch, event = (to_shape(op, distribution.settings[key]) for key in ("batch_shape", "event_shape"))
    argument = next(iter((*op.args, *op.kwargs.values())), None)
    if name in ("sample", "rsample"):
        shape = _joined(to_shape(op, argument) if argument else (), mean.shape)
        dtype = INT64 if distribution.name == PACKAGE + "Categorical" else mean.dtype
        return Tensor(shape, dtype, mean.device, False if name == "sample" else None)
    if name == "entropy":
        return Tensor(batch, mean.dtype, mean.device)
    if name != "log_prob" or argument is None:
        raise Unsure(f"`{op.short_name}.{name}` has no shape rule")
    value = to_operand(op, argument)
    op.rank_is_guess |= value.rank is None
    shape = broadcast_shapes(op, batch, trailing(op, value, len(event))[0], mean, value)
    # Parameters that are plain numbers stay on the CPU, and meet a value on any device.
    return Tensor(shape, None, value.device if mean.device == CPU and value.kind != "number" else mean.device)


@rule(PACKAGE + "kl_divergence")
def kl_divergence(op: Op, p: Value, q: Value) -> Tensor:
    if not (_is_distribution(p) and _is_distribution(q)):
        raise Unsure("the distributions are not known")
    return Tensor(broadcast(op, [call(op, side, "entropy") for side in (p, q)]))
