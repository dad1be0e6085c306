"""Linear layers, embeddings, and layers that only apply a function."""

from ...values import TRUE, Int, Tensor, Unknown, Value
from ..core.arguments import is_none, to_bool, to_shape, to_str
from ..core.axes import exactly, trailing
from ..core.op import Op
from ..core.promotion import same_dtype
from ..core.registry import rule
from ..core.results import result
from ..ops import activations, einops, gathering, products, reshaping
from .registry import LayerSettings, construct, defer, layer, materialize


def _build_linear(op: Op, s: LayerSettings) -> None:
    s.add("weight", (s.size("out_features"), s.size("in_features")))
    s.add("bias", (s.size("out_features"),), s.flag("bias"))


@layer(
    "Linear",
    "in_features out_features bias=True device=None dtype=None",
    _build_linear,
)
def linear(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return products.linear(op, input, s.weight(), s.tensor("bias"))


@layer("LazyLinear", "out_features bias=True device=None dtype=None", defer)
def lazy_linear(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return linear(op, materialize(s, "in_features", trailing(op, input, 1)[1][0]), input)


def _build_bilinear(op: Op, s: LayerSettings) -> None:
    s.add("weight", (s.size("out_features"), s.size("in1_features"), s.size("in2_features")))
    s.add("bias", (s.size("out_features"),), s.flag("bias"))


@layer("Bilinear", "in1_features in2_features out_features bias=True device=None dtype=None", _build_bilinear)
def bilinear(op: Op, s: LayerSettings, input1: Tensor, input2: Tensor) -> Tensor:
    return products.bilinear(op, input1, input2, s.weight())


def _build_table(op: Op, s: LayerSettings) -> None:
    s.add("weight", (s.size("num_embeddings"), s.size("embedding_dim")))
    weight, given = s.weight(), s["_weight"]
    if not is_none(given):
        weight.dtype, weight.device = (
            (given.dtype, given.device) if isinstance(given, Tensor) else (None, None)
        )
    frozen = s.flag("_freeze")
    weight.requires_grad = None if frozen is None else not frozen


@layer(
    "Embedding",
    "num_embeddings embedding_dim padding_idx=None max_norm=None norm_type=2.0 scale_grad_by_freq=False "
    "sparse=False _weight=None _freeze=False device=None dtype=None",
    _build_table,
)
def embedding(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return gathering.embedding(op, input, s.weight())


@rule("torch.nn.Embedding.from_pretrained")
def pretrained_embedding(
    op: Op, embeddings: Tensor, freeze: Value = TRUE, *more: Value, **options: Value
) -> Value:
    rows, width = exactly(op, embeddings, 2)
    op.name = "torch.nn.Embedding"
    return construct(op, (Int(rows), Int(width)), {"_weight": embeddings, "_freeze": freeze})


@layer(
    "EmbeddingBag",
    "num_embeddings embedding_dim max_norm=None norm_type=2.0 scale_grad_by_freq=False "
    "mode='mean' sparse=False "
    "_weight=None include_last_offset=False padding_idx=None device=None dtype=None",
    _build_table,
)
def embedding_bag(
    op: Op,
    s: LayerSettings,
    input: Tensor,
    offsets: Tensor | None = None,
    per_sample_weights: Tensor | None = None,
) -> Tensor:
    last = to_bool(op, s["include_last_offset"])
    return gathering.embedding_bag(op, input, s.weight(), offsets, include_last_offset=last)


@layer("Identity")
def identity(op: Op, s: LayerSettings, input: Value) -> Value:
    return input


@layer("Flatten", "start_dim=1 end_dim=-1")
def flatten(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return reshaping.flatten(op, input, s.integer("start_dim"), s.integer("end_dim"))


@layer("Unflatten", "dim unflattened_size")
def unflatten(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return reshaping.unflatten(op, input, s.integer("dim"), to_shape(op, s["unflattened_size"]))


@layer("ReLU ReLU6 SELU SiLU Mish Hardswish Hardsigmoid", "inplace=False")
@layer("ELU CELU", "alpha=1.0 inplace=False")
@layer("LeakyReLU", "negative_slope=0.01 inplace=False")
@layer("RReLU", "lower=0.125 upper=0.333 inplace=False")
@layer("Threshold", "threshold value inplace=False")
@layer("Hardtanh", "min_val=-1.0 max_val=1.0 inplace=False")
def activation(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return activations.activation(op, input, inplace=s.flag("inplace"))


@layer("Sigmoid Tanh Softsign Tanhshrink LogSigmoid")
@layer("GELU", "approximate='none'")
@layer("Softplus", "beta=1.0 threshold=20.0")
@layer("Softshrink Hardshrink", "lambd=0.5")
def smooth_activation(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return activations.smooth_activation(op, input)


@layer(
    "PReLU",
    "num_parameters=1 init=0.25 device=None dtype=None",
    lambda op, s: s.add("weight", (s.size("num_parameters"),)),
)
def prelu(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return activations.prelu(op, input, s.weight())


@layer("Dropout Dropout1d Dropout2d Dropout3d AlphaDropout FeatureAlphaDropout", "p=0.5 inplace=False")
def dropout(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return activations.dropout(op, input)


@layer("Softmax LogSoftmax Softmin Softmax2d", "dim=None")
def softmax(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return activations.softmax(op, input, s["dim"])


@layer("GLU", "dim=-1")
def glu(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return activations.glu(op, input, s.integer("dim"))


@layer("CosineSimilarity", "dim=1 eps=1e-8")
def cosine_similarity(op: Op, s: LayerSettings, x1: Tensor, x2: Tensor) -> Tensor:
    return products.cosine_similarity(op, x1, x2, s.integer("dim"))


@layer("PairwiseDistance", "p=2.0 eps=1e-6 keepdim=False")
def pairwise_distance(op: Op, s: LayerSettings, x1: Tensor, x2: Tensor) -> Tensor:
    return products.pairwise_distance(op, x1, x2, keepdim=to_bool(op, s["keepdim"]))


@layer("Rearrange", "pattern", package="einops.layers.torch")
def rearrange(op: Op, s: LayerSettings, input: Value) -> Tensor:
    return einops.rearrange(op, input, to_str(op, s["pattern"]), **s.others("pattern"))


def _mixed_axes(s: LayerSettings) -> dict[str, Value]:
    return {name: size for name, size in s.others("pattern").items() if not name.endswith("_shape")}


def _build_mix(op: Op, s: LayerSettings) -> None:
    s.add("weight", tuple(map(s.size, to_str(op, s["weight_shape"]).split())))
    if not is_none(s["bias_shape"]):
        s.layer.tensors["bias"] = Unknown("the bias of `EinMix` is not followed")


@layer("EinMix", "pattern weight_shape bias_shape=None", _build_mix, package="einops.layers.torch")
def mix(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    shape = einops.transform(op, input, to_str(op, s["pattern"]), _mixed_axes(s), "mix")
    return result(op, shape, same_dtype(op, input, s.weight()))


@layer("Reduce", "pattern reduction", package="einops.layers.torch")
def reduce(op: Op, s: LayerSettings, input: Value) -> Tensor:
    return einops.reduce(op, input, to_str(op, s["pattern"]), **s.others("pattern"))
