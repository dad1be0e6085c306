"""Fourier transforms."""

from typing import cast

from ...dims import Dim
from ...values import NONE, Tensor, Value
from ..core.arguments import Ints, Sizes, as_size, is_none, to_bool
from ..core.axes import known_dims, locate, one_of, trailing
from ..core.op import Op, Unsure
from ..core.promotion import complex_of, default_float, floating, is_complex, real_of
from ..core.registry import rule
from ..core.results import result
from .creation import create

_KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def _transform(op: Op, input: Tensor, lengths: Sizes | None, axes: Ints) -> Tensor:
    shape, positions = locate(op, input, *axes)
    if not shape or not positions or (lengths and len(lengths) != len(axes)):
        raise Unsure(f"`{op.short_name}` is not given one length for each axis")
    kind = op.short_name.rstrip("2n")
    for at, length in zip(positions, lengths or (), strict=False):
        shape[at] = shape[at] if length.form == -1 else length
    last = cast(Dim, shape[positions[-1]])
    dtype = None if op.numpy else floating(op, input.dtype)  # NumPy 2 changed it
    if kind in ("rfft", "ihfft"):
        shape[positions[-1]] = last // 2 + 1
    elif kind in ("irfft", "hfft"):
        if not lengths or lengths[-1].form == -1:
            shape[positions[-1]] = 2 * (last - 1)
        return result(op, shape, real_of(dtype))
    return result(op, shape, complex_of(dtype))


@rule(*(f"{package}.fft.{kind}" for package in ("torch", "numpy") for kind in _KINDS))
def along_one(op: Op, input: Tensor, n: Sizes | None = None, dim: int = -1, norm: Value = NONE) -> Tensor:
    return _transform(op, input, n, (dim,))


@rule(*(f"torch.fft.{kind}{suffix}" for kind in _KINDS for suffix in "2n"))
def along_many(
    op: Op, input: Tensor, s: Sizes | None = None, dim: Ints | None = None, norm: Value = NONE
) -> Tensor:
    if dim is None:
        count = 2 if op.name.endswith("2") else len(s or known_dims(op, input))
        dim = tuple(range(-count, 0))
    return _transform(op, input, s, dim)


@rule("torch.fft.fftshift torch.fft.ifftshift")
def shift(op: Op, input: Tensor, dim: Value = NONE) -> Tensor:
    return result(op, input.shape, input.dtype)


@rule("torch.fft.fftfreq torch.fft.rfftfreq")
def frequencies(op: Op, n: Dim, d: Value = NONE, **options: Value) -> Tensor:
    return create(op, (n if op.short_name == "fftfreq" else n // 2 + 1,), default_float(op), options)


@rule("tm: stft")
def stft(
    op: Op,
    input: Tensor,
    n_fft: Dim,
    hop_length: Value = NONE,
    win_length: Value = NONE,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: Value = NONE,
    normalized: Value = NONE,
    onesided: Value = NONE,
    return_complex: Value = NONE,
) -> Tensor:
    op.positional = True
    *batch, length = one_of(op, input, (2, 1), "B L")
    hop = n_fft // 4 if is_none(hop_length) else as_size(hop_length)
    complex_input = any(is_complex(tensor.dtype) for tensor in op.inputs)
    halved = not complex_input if is_none(onesided) else to_bool(op, onesided)
    frames = (length - (n_fft % 2 if center else n_fft)) // hop + 1
    shape = (*batch, n_fft // 2 + 1 if halved else n_fft, frames)
    if complex_input if is_none(return_complex) else to_bool(op, return_complex):
        return result(op, shape, complex_of(input.dtype))
    return result(op, (*shape, Dim(2)), real_of(input.dtype))


@rule("tm: istft")
def istft(
    op: Op,
    input: Tensor,
    n_fft: Dim,
    hop_length: Value = NONE,
    win_length: Value = NONE,
    window: Tensor | None = None,
    center: bool = True,
    normalized: Value = NONE,
    onesided: Value = NONE,
    length: Value = NONE,
    return_complex: bool = False,
) -> Tensor:
    batch, (_, frames) = trailing(op, input, 2)
    hop = n_fft // 4 if is_none(hop_length) else as_size(hop_length)
    samples = hop * (frames - 1) + (n_fft % 2 if center else n_fft) if is_none(length) else as_size(length)
    return result(op, (*batch, samples), input.dtype if return_complex else real_of(input.dtype))
