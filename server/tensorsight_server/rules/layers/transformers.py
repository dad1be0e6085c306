"""MultiheadAttention and the Transformer layers that are built from it."""

from collections.abc import Sequence

from ...dims import ONE, ZERO, Dim
from ...values import FALSE, NONE, Int, Seq, Tensor, TorchLayer, Unknown, Value
from ..core.arguments import Flag, is_none, to_bool, to_tensor
from ..core.axes import Dims, one_of
from ..core.op import Op, Unsure
from ..core.promotion import default_float, same_dtype
from ..core.registry import rule
from ..core.results import result
from ..core.wording import describe, describe_shape
from ..ops.attention import require_mask_dtype
from ..ops.creation import create
from .methods import attribute
from .registry import LayerSettings, layer, run_forward

_MOST_TENSORS = 2048
_MASKS = [f"{part}_{kind}" for kind in ("mask", "key_padding_mask") for part in ("src", "tgt", "memory")]
_BLOCK = (
    "dim_feedforward=2048 dropout=0.1 activation='relu' layer_norm_eps=1e-5 "
    "batch_first=False norm_first=False "
    "bias=True device=None dtype=None"
)


def _build_attention(op: Op, s: LayerSettings) -> None:
    width, heads = s.size("embed_dim"), s.size("num_heads")
    if op.differ(width % heads, ZERO):
        message = f"{describe(width)} features do not divide into {describe(heads)} heads"
        op.report("not-divisible", message, None, (width, heads))
    s["head_dim"] = width.divided_exactly(heads)
    for name in ("kdim", "vdim"):
        s[name] = width if is_none(s[name]) else s[name]
    fused = s.size("kdim").form == s.size("vdim").form == width.form
    for name, inputs in (("q", width), ("k", s.size("kdim")), ("v", s.size("vdim"))):
        s.add(f"{name}_proj_weight", (width, inputs), not fused)
    s.add("in_proj_weight", (3 * width, width), fused)
    s.add("in_proj_bias", (3 * width,), s.flag("bias"))
    s.add("bias_k", (ONE, ONE, width), s.flag("add_bias_kv"))
    s.add("bias_v", (ONE, ONE, width), s.flag("add_bias_kv"))
    s.adopt("out_proj", s.child("Linear", Int(width), Int(width), bias=s["bias"]))


def _sequence(
    op: Op, s: LayerSettings, tensor: Tensor, width: str, rank: int | None = None
) -> tuple[Dims, Dim]:
    """The batch size if there is one, and the length."""
    batch_first = to_bool(op, s["batch_first"])
    *lead, features = one_of(op, tensor, (rank,) if rank else (3, 2), "B T _" if batch_first else "T B _")
    op.expect(tensor, features, s.size(width), "features")
    return (
        ((), lead[0]) if len(lead) == 1 else ((lead[0],), lead[1]) if batch_first else ((lead[1],), lead[0])
    )


def _check_mask(op: Op, mask: Value, role: str, shapes: Sequence[Dims]) -> None:
    require_mask_dtype(op, mask)
    if not isinstance(mask, Tensor) or mask.dims is None:
        return
    op.inputs.append(mask)
    wanted = next((shape for shape in shapes if len(shape) == len(mask.dims)), None)
    culprits = op.clashes(mask.dims, wanted or ())
    if culprits or wanted is None:
        choices = " or ".join(describe_shape(shape) for shape in ([wanted] if wanted else shapes))
        op.report(
            "size-mismatch",
            f"{op.subject} needs {role} of shape {choices}, but has {op.shown(mask)}",
            mask,
            culprits,
        )


@layer(
    "MultiheadAttention",
    "embed_dim num_heads dropout=0.0 bias=True add_bias_kv=False add_zero_attn=False kdim=None vdim=None "
    "batch_first=False device=None dtype=None",
    _build_attention,
)
def attend(
    op: Op,
    s: LayerSettings,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Value = NONE,
    need_weights: Flag = True,
    attn_mask: Value = NONE,
    average_attn_weights: Flag = True,
    is_causal: Value = FALSE,
) -> Value:
    op.positional = True
    batch, length = _sequence(op, s, query, "embed_dim")
    key_batch, sources = _sequence(op, s, key, "kdim", len(batch) + 2)
    _, values = _sequence(op, s, value, "vdim", len(batch) + 2)
    op.require_equal(sources, values, "lengths", key, value)
    if batch:
        op.require_equal(batch[0], key_batch[0], "batch sizes", query, key)
    heads = s.size("num_heads")
    _check_mask(op, key_padding_mask, "a padding mask", [(*batch, sources)])
    if is_causal in (FALSE, NONE):  # with the hint, torch may not look at the mask
        stacked = batch[0] * heads if batch else heads
        _check_mask(op, attn_mask, "an attention mask", [(length, sources), (stacked, length, sources)])
    dtype = same_dtype(op, query, key, value, s.weight("out_proj.weight"))
    output = result(op, (*op.shape(query)[:-1], s.size("embed_dim")), dtype)
    if need_weights is False:
        return Seq((output, NONE))
    extra = s.flag("add_bias_kv"), s.flag("add_zero_attn")
    if need_weights is None or average_attn_weights is None or None in extra:
        return Seq((output, Unknown("it is not known which attention weights are asked for")))
    shape = (*batch, *[heads] * (not average_attn_weights), length, sources + sum(map(bool, extra)))
    return Seq((output, result(op, shape, dtype)))


def _build_block(op: Op, s: LayerSettings) -> None:
    width, hidden, bias = s["d_model"], s["dim_feedforward"], s["bias"]
    attentions = ["self_attn", "multihead_attn"][: 1 + ("Decoder" in s.class_name)]
    for name in attentions:
        s.adopt(
            name, s.child("MultiheadAttention", width, s["nhead"], bias=bias, batch_first=s["batch_first"])
        )
    s.adopt("linear1", s.child("Linear", width, hidden, bias))
    s.adopt("linear2", s.child("Linear", hidden, width, bias))
    for index in range(1, len(attentions) + 2):
        s.adopt(f"norm{index}", s.child("LayerNorm", width, bias=bias))
        s.adopt(f"dropout{index}", s.child("Dropout"))
    s.adopt("dropout", s.child("Dropout"))


def _attend_with(
    op: Op,
    s: LayerSettings,
    name: str,
    query: Tensor,
    key: Tensor,
    mask: Value,
    padding: Value,
    causal: Value,
) -> Tensor:
    attention = attribute(s.layer, name)
    if not isinstance(attention, TorchLayer) or attention.name != "torch.nn.MultiheadAttention":
        raise Unsure(f"`{name}` was replaced")
    attended = attend(
        op, LayerSettings(op, attention), query, key, key, padding, False, mask, is_causal=causal
    )
    assert isinstance(attended, Seq) and isinstance(attended.items[0], Tensor)
    return attended.items[0]


@layer("TransformerEncoderLayer", "d_model nhead " + _BLOCK, _build_block)
def encode(
    op: Op,
    s: LayerSettings,
    src: Tensor,
    src_mask: Value = NONE,
    src_key_padding_mask: Value = NONE,
    is_causal: Value = NONE,
) -> Tensor:
    return _attend_with(op, s, "self_attn", src, src, src_mask, src_key_padding_mask, is_causal)


@layer("TransformerDecoderLayer", "d_model nhead " + _BLOCK, _build_block)
def decode(
    op: Op,
    s: LayerSettings,
    tgt: Tensor,
    memory: Tensor,
    tgt_mask: Value = NONE,
    memory_mask: Value = NONE,
    tgt_key_padding_mask: Value = NONE,
    memory_key_padding_mask: Value = NONE,
    tgt_is_causal: Value = NONE,
    memory_is_causal: Value = NONE,
) -> Tensor:
    _attend_with(op, s, "self_attn", tgt, tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
    return _attend_with(
        op, s, "multihead_attn", tgt, memory, memory_mask, memory_key_padding_mask, memory_is_causal
    )


def _build_stack(op: Op, s: LayerSettings) -> None:
    block = s.layer.settings.pop("encoder_layer" if "Encoder" in s.class_name else "decoder_layer")
    depth = s.size("num_layers").value
    known = isinstance(block, TorchLayer) and 0 < (depth or 0) * (len(block.tensors) + 1) <= _MOST_TENSORS
    for index in range(depth or 1 if known else 1):
        s.adopt(f"layers.{index}", block)
    if not known:
        s.layer.tensors["layers"] = Unknown("the layers are not known")
    s.adopt("norm", s["norm"])


@layer(
    "TransformerEncoder",
    "encoder_layer num_layers norm=None enable_nested_tensor=True mask_check=True",
    _build_stack,
)
@layer("TransformerDecoder", "decoder_layer num_layers norm=None", _build_stack)
def run_stack(op: Op, s: LayerSettings, *arguments: Value, **keywords: Value) -> Tensor:
    block = attribute(s.layer, "layers.0")
    if "mask" in keywords:
        keywords["src_mask"] = keywords.pop("mask")
    if isinstance(block, TorchLayer) and block.name == s.layer.name + "Layer":
        output: Tensor = run_forward(op, block, arguments, keywords)
    else:
        # Any block must give what it takes, since the next one gets its result.
        output = Tensor(
            to_tensor(op, (*arguments, keywords.get("src") or keywords.get("tgt") or NONE)[0]).shape
        )
        op.positional = op.rank_is_guess = True
    norm = attribute(s.layer, "norm")
    if isinstance(norm, Unknown):
        op.rank_is_guess = True
    elif norm != NONE and not (isinstance(norm, TorchLayer) and norm.name.endswith(("Norm", "Identity"))):
        raise Unsure("its `norm` is not a built-in normalisation")
    return output


def _build_transformer(op: Op, s: LayerSettings) -> None:
    settings = {name: s[name] for name in ("d_model", "nhead", "dim_feedforward", "batch_first", "bias")}
    for part in ("encoder", "decoder"):
        stack = s[f"custom_{part}"]
        if is_none(stack):
            name = f"Transformer{part.title()}"
            norm = s.child("LayerNorm", s["d_model"], bias=s["bias"])
            stack = s.child(name, s.child(name + "Layer", **settings), s[f"num_{part}_layers"], norm)
        s.adopt(part, stack)


@layer(
    "Transformer",
    "d_model=512 nhead=8 num_encoder_layers=6 num_decoder_layers=6 "
    + _BLOCK.replace("layer_norm_eps", "custom_encoder=None custom_decoder=None layer_norm_eps"),
    _build_transformer,
)
def transform(op: Op, s: LayerSettings, src: Tensor, tgt: Tensor, *more: Value, **options: Value) -> Tensor:
    decoder = attribute(s.layer, "decoder")
    if not isinstance(decoder, TorchLayer) or decoder.name != "torch.nn.TransformerDecoder":
        raise Unsure("the decoder is a custom one")
    given = dict(zip(_MASKS, more, strict=False)) | options
    encoder = attribute(s.layer, "encoder")
    if not is_none(s["custom_encoder"]) or not isinstance(encoder, TorchLayer):
        return run_stack(op, LayerSettings(op, decoder), tgt, tgt)
    for_encoder = {name.replace("src_is", "is"): held for name, held in given.items() if name[:4] == "src_"}
    for_decoder = {name: held for name, held in given.items() if name[:4] != "src_"}
    run_stack(op, LayerSettings(op, encoder), src, **for_encoder)
    return run_stack(op, LayerSettings(op, decoder), tgt, src, **for_decoder)


@rule("torch.nn.Transformer.generate_square_subsequent_mask")
def causal_mask(op: Op, sz: Dim, device: Value = NONE, dtype: Value = NONE) -> Tensor:
    return create(op, (sz, sz), default_float(op), {"device": device, "dtype": dtype})
