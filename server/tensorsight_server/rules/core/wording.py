"""How messages write sizes and shapes."""

from ...dims import Dim, SizeOrigin
from ...values import Rest, Shape, show_shape

_LONGEST_FORMULA = 16


def counted(count: object, singular: str, plural: str = "") -> str:
    return f"{count} {singular if str(count).split()[-1] == '1' else plural or singular + 's'}"


def _brief(dim: Dim) -> Dim:
    """A long formula hides the number that it comes to."""
    return (
        Dim(dim.form) if dim.value is not None and not dim.name and len(str(dim)) > _LONGEST_FORMULA else dim
    )


def describe(dim: Dim) -> str:
    """A size in the user's names, with its number: `T = 40`."""
    text = str(_brief(dim))
    return text if dim.value is None or text == str(dim.value) else f"{text} = {dim.value}"


def describe_shape(shape: Shape) -> str:
    numbers = tuple(
        axis if isinstance(axis, Rest) or axis.value is None else Dim(axis.form) for axis in shape
    )
    spelled = show_shape(tuple(axis if isinstance(axis, Rest) else _brief(axis) for axis in shape))
    return spelled if spelled == show_shape(numbers) else f"{spelled} = {show_shape(numbers)}"


def explain(dim: Dim) -> SizeOrigin | None:
    origin = dim.origin
    if origin is None or origin.location is None:
        return None
    if origin.factors:
        factors = " * ".join(
            str(factor if factor.value is None else factor.value) for factor in origin.factors
        )
        return SizeOrigin(origin.location, f"{describe(dim)} = {factors}, {origin.note}")
    return SizeOrigin(origin.location, f"{describe(dim)} {origin.note or 'comes from here'}")
