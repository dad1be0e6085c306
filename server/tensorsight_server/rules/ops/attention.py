"""Scaled dot-product attention."""

from ...dims import ONE
from ...values import NONE, Seq, Tensor, Unknown, Value
from ..core.arguments import Flag, to_tensor
from ..core.axes import exactly, one_of, trailing
from ..core.broadcasting import broadcast_shapes, require_fit
from ..core.op import Op
from ..core.promotion import BOOLEAN, is_exact, same_dtype
from ..core.registry import rule
from ..core.results import result
from ..core.wording import describe_shape


def require_mask_dtype(op: Op, mask: Value) -> None:
    if isinstance(mask, Tensor) and is_exact(mask.dtype) and mask.dtype is not BOOLEAN:
        message = f"an attention mask must be bool or floating, but {op.label(mask)} is {mask.dtype}"
        op.report("dtype-mismatch", message, mask, anchored=True)


@rule("f: scaled_dot_product_attention")
def attend(
    op: Op,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Value = NONE,
    dropout_p: Value = NONE,
    is_causal: Value = NONE,
    *,
    scale: Value = NONE,
    enable_gqa: Flag = False,
) -> Tensor:
    """[..., L, E], [..., S, E] and [..., S, V] give [..., L, V]."""
    batch, (length, features) = trailing(op, query, 2)
    key_batch, (sources, key_features) = trailing(op, key, 2)
    value_batch, (_, width) = trailing(op, value, 2)
    op.require_equal(features, key_features, "head sizes", query, key)
    for other, lead in ((key, key_batch), (value, value_batch)):
        if other.rank is not None and lead:
            shared = lead if enable_gqa is False else (*lead[:-1], ONE)
            batch = broadcast_shapes(op, batch, shared, query, other)
    op.rank_is_guess |= any(tensor.rank is None for tensor in (query, key, value))
    if isinstance(attn_mask, Tensor):
        scores = (*batch, length, sources)
        op.inputs.append(attn_mask)
        require_fit(op, attn_mask, scores, f"the attention scores (shape {describe_shape(scores)})")
        require_mask_dtype(op, attn_mask)
    return result(op, (*batch, length, width), same_dtype(op, query, key, value))


@rule("torch.nn.attention.flex_attention.flex_attention")
def attend_flexibly(
    op: Op,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Value = NONE,
    block_mask: Value = NONE,
    scale: Value = NONE,
    enable_gqa: Flag = False,
    *,
    kernel_options: Value = NONE,
) -> Tensor:
    return attend(op, query, key, value, enable_gqa=enable_gqa)


@rule("f: multi_head_attention_forward")
def multi_head(
    op: Op,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *more: Value,
    out_proj_weight: Value = NONE,
    **options: Value,
) -> Value:
    position = 8  # of `out_proj_weight`, after the three inputs
    outputs, _ = exactly(op, to_tensor(op, more[position] if len(more) > position else out_proj_weight), 2)
    op.positional = True
    output = result(
        op, (*one_of(op, query, (3, 2), "T B _")[:-1], outputs), same_dtype(op, query, key, value)
    )
    output.requires_grad = output.leaf = None
    return Seq((output, Unknown("the attention weights depend on many settings")))
