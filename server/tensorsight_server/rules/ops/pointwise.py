"""Ops that work element by element. They differ only in the dtype of their result."""

from functools import partial

from ...values import CONTIGUOUS, FLOAT, NONE, Category, DType, Tensor, Value
from ..core import layouts
from ..core.arguments import Operand, is_none, to_operand
from ..core.broadcasting import broadcast
from ..core.op import Op
from ..core.promotion import (
    BOOLEAN,
    FLOAT64,
    INT32,
    UINT8,
    chosen,
    complex_of,
    floating,
    is_complex,
    is_exact,
    real_of,
    require_dtype,
    result_type,
)
from ..core.registry import rule
from ..core.results import named, result
from .gathering import nonzero


def elementwise(op: Op, dtype: DType | None, *operands: Tensor) -> Tensor:
    shape = broadcast(op, operands)
    return result(op, shape, dtype, layouts.elementwise(shape, operands))


_pointwise = partial(rule, broadcasts=True)


@_pointwise(
    "tm: neg negative positive ceil floor round trunc fix frac sign sgn square bitwise_not nan_to_num",
    "tm: conj_physical hardshrink",
    "s: round",
    "n: negative ceil floor round around trunc sign square nan_to_num conj copy",
    "a: round copy conj",
)
def keep_dtype(op: Op, input: Operand, *options: Value, **settings: Value) -> Tensor:
    widens = input.dtype is BOOLEAN and op.short_name in ("square", "round", "around")
    return elementwise(op, None if widens else chosen(settings.get("dtype", NONE), input.dtype), input)


@_pointwise(
    "tm: acos acosh asin asinh atan atanh arccos arccosh arcsin arcsinh arctan arctanh cos cosh sin sinh tan",
    "tm: tanh exp exp2 expm1 log log2 log10 log1p logit sqrt rsqrt reciprocal sigmoid erf erfc",
    "tm: erfinv digamma",
    "tm: lgamma mvlgamma i0 sinc deg2rad rad2deg",
    "f: sigmoid tanh",
    "s: entr erf erfc erfcx erfinv exp2 expit expm1 digamma psi gammaln i0 i0e i1 i1e log1p",
    "s: log_ndtr logit ndtr",
    "s: ndtri sinc multigammaln airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0",
    "s: modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0",
    "s: scaled_modified_bessel_k1 spherical_bessel_j0",
    "n: sin cos tan arcsin arccos arctan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt",
    "n: deg2rad rad2deg degrees radians rint",
    "Tensor.polygamma",
)
def to_float(op: Op, input: Operand, *options: Value, **settings: Value) -> Value:
    if input.kind == "number" and op.numpy:
        return FLOAT
    dtype = None if op.numpy and options else chosen(settings.get("dtype", NONE), floating(op, input.dtype))
    return elementwise(op, dtype, input)


@_pointwise("ts: polygamma")
def polygamma(op: Op, n: Value, input: Tensor) -> Tensor:
    return elementwise(op, floating(op, input.dtype), input)


@_pointwise("tm: abs absolute", "n: abs absolute")
def absolute(op: Op, input: Operand) -> Tensor:
    return elementwise(op, real_of(input.dtype), input)


@_pointwise("tm: angle")
def angle(op: Op, input: Tensor) -> Tensor:
    return elementwise(op, floating(op, real_of(input.dtype)), input)


@_pointwise(
    "tm: isnan isinf isfinite isposinf isneginf isreal signbit logical_not",
    "n: isnan isinf isfinite logical_not",
)
def predicate(op: Op, input: Operand) -> Tensor:
    return elementwise(op, BOOLEAN, input)


@_pointwise("tm: frexp")
def frexp(op: Op, input: Tensor) -> Value:
    return named("mantissa exponent", elementwise(op, input.dtype, input), elementwise(op, INT32, input))


@_pointwise(
    "tm: add sub subtract mul multiply floor_divide remainder fmod maximum minimum fmax fmin gcd",
    "tm: lcm heaviside",
    "tm: bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift nextafter hypot",
    "t: rsub",
    "n: add subtract multiply floor_divide mod remainder maximum minimum power",
)
def arithmetic(op: Op, input: Operand, other: Operand, *, alpha: Value = NONE) -> Tensor:
    dtype = result_type(op, (input, other))
    if op.short_name in ("sub", "subtract", "-") and not op.numpy:
        for operand in (input, other):
            if operand.dtype is BOOLEAN and operand.kind != "number":
                message = f"{op.label(operand)} is bool, which cannot be subtracted: use `~`, `^` or a cast"
                op.report("dtype-mismatch", message, operand, anchored=True)
    if op.name in ("&", "|", "^"):
        require_bits(op, input, other)
    return elementwise(op, dtype, input, other)


def require_bits(op: Op, *operands: Tensor) -> None:
    for operand in operands:
        if operand.dtype and not is_exact(operand.dtype):
            message = f"`{op.name}` needs bool or integer values, but {op.label(operand)} is {operand.dtype}"
            op.report("dtype-mismatch", message, operand, anchored=True)


@_pointwise("tm: pow")
def power(op: Op, input: Operand, exponent: Operand) -> Tensor:
    dtype = result_type(op, (input, exponent))
    computed = elementwise(op, None if op.numpy and dtype is BOOLEAN else dtype, input, exponent)
    if input.kind == "number":
        computed.layout = layouts.if_contiguous(exponent)
    return computed


@_pointwise("tm: float_power")
def float_power(op: Op, input: Operand, exponent: Operand) -> Tensor:
    dtype = result_type(op, (input, exponent))
    return result(
        op,
        broadcast(op, (input, exponent)),
        dtype and (complex_of(FLOAT64) if is_complex(dtype) else FLOAT64),
    )


@_pointwise(
    "tm: true_divide atan2 arctan2 copysign xlogy logaddexp logaddexp2 igamma igammac",
    "s: xlogy xlog1py zeta gammainc gammaincc chebyshev_polynomial_t chebyshev_polynomial_u",
    "s: chebyshev_polynomial_v chebyshev_polynomial_w hermite_polynomial_h hermite_polynomial_he",
    "s: laguerre_polynomial_l legendre_polynomial_p shifted_chebyshev_polynomial_t",
    "s: shifted_chebyshev_polynomial_u shifted_chebyshev_polynomial_v shifted_chebyshev_polynomial_w",
    "n: divide true_divide arctan2",
)
def float_arithmetic(op: Op, input: Operand, other: Operand) -> Tensor:
    return elementwise(op, floating(op, result_type(op, (input, other))), input, other)


@_pointwise("tm: ldexp")
def ldexp(op: Op, input: Tensor, other: Tensor) -> Tensor:
    return result(
        op, broadcast(op, (input, other)), floating(op, input.dtype) if input.dtype is other.dtype else None
    )


@_pointwise("tm: div divide")
def divide(op: Op, input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    return arithmetic(op, input, other) if rounding_mode else float_arithmetic(op, input, other)


@_pointwise(
    "tm: eq ne lt le gt ge not_equal less less_equal greater greater_equal",
    "tmn: logical_and logical_or logical_xor isclose",
    "n: equal not_equal less less_equal greater greater_equal",
)
def comparison(op: Op, input: Operand, other: Operand, *options: Value, **settings: Value) -> Tensor:
    return elementwise(op, BOOLEAN, input, other)


@_pointwise("t: complex polar")
def make_complex(op: Op, real: Tensor, imag: Tensor) -> Tensor:
    return elementwise(op, complex_of(real.dtype or imag.dtype), real, imag)


@_pointwise("tm: clamp clip", "na: clip")
def clamp(op: Op, input: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    # A bound of which nothing is known is nearly always a number, and never meant to enlarge the input.
    bounds = [bound for bound in (min, max) if bound is not None]
    shaped = [bound for bound in bounds if bound.rank is not None]
    op.rank_is_guess |= len(shaped) < len(bounds)
    floats = input.dtype is not None and input.dtype.category is Category.FLOATING
    return elementwise(op, result_type(op, [input, *(shaped if floats else bounds)]), input, *shaped)


@_pointwise("tm: clamp_min clamp_max")
def clamp_one_side(op: Op, input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    return clamp(op, input, min, max)


@_pointwise("tm: addcmul addcdiv")
def add_product(op: Op, input: Tensor, tensor1: Operand, tensor2: Operand, *, value: Value = NONE) -> Tensor:
    return elementwise(op, result_type(op, (input, tensor1, tensor2)), input, tensor1, tensor2)


@_pointwise("tm: lerp")
def lerp(op: Op, input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    return elementwise(op, result_type(op, (input, end)), input, end, weight)


@_pointwise("tn: where")
def where(op: Op, condition: Operand, input: Value = NONE, other: Value = NONE) -> Value:
    if is_none(input) and is_none(other):
        return nonzero(op, condition, as_tuple=True)
    if not op.numpy:
        require_dtype(op, condition, (BOOLEAN, UINT8), "conditions")
    choices = to_operand(op, input), to_operand(op, other)
    return elementwise(op, result_type(op, choices), condition, *choices)


@_pointwise("Tensor.where")
def where_method(op: Op, input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return elementwise(op, result_type(op, (input, other)), condition, input, other)


@_pointwise("tm: masked_fill")
def masked_fill(op: Op, input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    require_dtype(op, mask, (BOOLEAN,), "masks")
    # A mask may enlarge the input, but code does not rely on that: one of unknown rank is taken to fit.
    if mask.rank is None or input.rank is None:
        op.rank_is_guess = True
        return result(op, input.shape, input.dtype, CONTIGUOUS, (input, mask))
    return result(op, broadcast(op, (input, mask)), input.dtype, CONTIGUOUS, (input, mask))


@_pointwise("t: fill")
def fill(op: Op, input: Tensor, value: Value) -> Tensor:
    return result(op, input.shape, input.dtype)
