"""torchvision's transforms, as classes and as functions."""

from collections.abc import Callable
from functools import partial

from ....dims import ONE, Dim, at_most, symbol
from ....rules.core.wording import counted, describe
from ....values import DTYPES, NONE, Axis, DType, Int, Seq, Tensor, Unknown, Value, lift
from ...core.containers import ANY_KEYWORDS, Items, Keywords, List
from ...core.joining import is_fixed, join_all
from ...core.machine import Machine
from ...core.natives import members, native
from ...core.objects import Native, Object
from ...core.reporting import report_error
from .images import image, pixels, pixels_of, sides_of

_OLD, _NEW = "torchvision.transforms", "torchvision.transforms.v2"
_SPACES = f"{_OLD} {_NEW}"
_KEEP_SHAPE = """RandomHorizontalFlip RandomVerticalFlip ColorJitter RandomAffine RandomPerspective
    RandomGrayscale RandomErasing GaussianBlur RandomInvert RandomPosterize RandomSolarize RandomAutocontrast
    RandomEqualize RandomAdjustSharpness AutoAugment RandAugment TrivialAugmentWide AugMix ToPureTensor"""
_NO_AXES = Unknown("the image's axes are not known")

Change = Callable[[Machine, Tensor, Items, Keywords], Value]


def _transform(
    classes: str, functions: str = "", makes: str = "same", spaces: str = _SPACES
) -> Callable[[Change], Change]:
    """`makes` says whether the result is a "tensor", an "image", or the "same" as the input.

    With "tensor only", the input must be a tensor too.
    """

    def register(change: Change) -> Change:
        def apply(m: Machine, value: Value, /, *args: Value, **kwargs: Value) -> Value:
            if ANY_KEYWORDS in kwargs or not is_fixed(args):
                return Unknown("the transform's arguments are not known")
            if isinstance(value, Seq | List):
                return Unknown("it transforms several things at once")
            is_tensor = isinstance(value, Tensor) and value.kind != "array"
            held = value if isinstance(value, Tensor) and is_tensor else pixels_of(value)
            if held is None:
                held = pixels(symbol(None), symbol(None), symbol(None))
                held.guessed, held.dtype = True, None
            if makes == "tensor only" and isinstance(value, Object) and not held.guessed:
                message = "`Normalize` needs a tensor, but is given a PIL image: put `ToTensor` before it"
                report_error(m, "not-a-tensor", message, m.site.node)
            changed = change(m, held, args, kwargs)
            if makes == "same" and not is_tensor and isinstance(changed, Tensor):
                changed.dtype = held.dtype  # the casts leave an image alone
            return image(changed) if makes == "image" or (makes == "same" and not is_tensor) else changed

        @native(*members(spaces, classes))
        def make(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
            return Native(lambda m, value: apply(m, value, *args, **kwargs))

        native(*members(" ".join(members(spaces, "functional")), functions))(apply)
        return change

    return register


def _like(held: Tensor, shape: tuple[Axis, ...], dtype: DType | None) -> Tensor:
    return Tensor(shape, dtype, held.device, held.requires_grad and None, guessed=held.guessed)


def _first(args: Items, kwargs: Keywords, name: str, default: Value = NONE) -> Value:
    return args[0] if args else kwargs.get(name, default)


@_transform(_KEEP_SHAPE, "hflip vflip affine gaussian_blur adjust_brightness adjust_contrast")
@_transform("PILToTensor", "pil_to_tensor", "tensor")
def _same(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    return _like(held, held.shape, held.dtype)


@_transform("ToImage", "to_image", "tensor")
def _with_channels(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    return _like(held, (ONE,) * (held.rank == 2) + held.shape, held.dtype)


def _normalise(stretches: bool, m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    """The old transform works in place, so only the new one `stretches` one channel to several means."""
    means, channels = _first(args, kwargs, "mean"), held.shape[-3] if (held.rank or 0) > 2 else None
    count = Dim(len(means.items)) if isinstance(means, Seq | List) and is_fixed(means.items) else ONE
    if not isinstance(channels, Dim) or count.form == 1:
        return _like(held, held.shape, held.dtype)
    if stretches and channels.form == 1:
        return _like(held, (*held.shape[:-3], count, *held.shape[-2:]), held.dtype)
    if channels.value not in (None, count.value) and not held.guessed:
        message = f"`Normalize` has {count} means, but the image has {counted(describe(channels), 'channel')}"
        report_error(m, "size-mismatch", message, m.site.node, [channels])
    return _like(held, held.shape, held.dtype)


for _space in (_OLD, _NEW):
    _transform("Normalize", "normalize", "tensor only", _space)(partial(_normalise, _space == _NEW))


@_transform("ToPILImage", "to_pil_image", "image")
def _to_image(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    dims = held.dims or ()
    return _like(held, (ONE, *dims)[-3:], None) if len(dims) in (2, 3) else _NO_AXES


@_transform("ToTensor", "to_tensor", "tensor")
def _to_tensor(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    """Only bytes are scaled to floats."""
    return _like(
        held, held.shape, m.path.modes.default_dtype if held.dtype is DTYPES["uint8"] else held.dtype
    )


@_transform("ToDtype ConvertImageDtype", "to_dtype convert_image_dtype")
def _to_dtype(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    dtype = _first(args, kwargs, "dtype")
    return _like(held, held.shape, dtype if isinstance(dtype, DType) else None)


def _old_sides(held: Tensor) -> list[Dim]:
    return [axis for axis in held.shape[-2:] if isinstance(axis, Dim)]


def _resized(held: Tensor, sides: list[Dim] | None = None) -> Value:
    if len(_old_sides(held)) < 2:
        return _NO_AXES
    return _like(held, (*held.shape[:-2], *(sides or (symbol(None), symbol(None)))), held.dtype)


@_transform("CenterCrop RandomCrop RandomResizedCrop", "center_crop")
def _crop(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    return _resized(held, (sides_of(_first(args, kwargs, "size")) * 2)[:2])


@_transform("", "crop")
def _crop_at(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    return _resized(held, sides_of(Seq(args[2:])) if len(args) == 4 else None)


@_transform("Resize", "resize")
def _resize(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    """One number sets the shorter side."""
    sides, old = sides_of(_first(args, kwargs, "size")), _old_sides(held)
    if len(sides) == 2:
        return _resized(held, sides)
    is_tall = at_most(old[1], old[0]) if len(old) == 2 else None
    if is_tall is None or "max_size" in kwargs or len(args) > 2:
        return _resized(held)
    short, long = old[::-1] if is_tall else old
    grown = sides[0] if short.form == long.form else sides[0] * long // short
    return _resized(held, [grown, sides[0]] if is_tall else [sides[0], grown])


@_transform("RandomRotation", "rotate")
def _rotate(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    return _resized(held, _old_sides(held) if len(args) < 3 and "expand" not in kwargs else None)


@_transform("Pad", "pad")
def _pad(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    padding = _first(args, kwargs, "padding")
    given = padding.items if isinstance(padding, Seq | List) else (padding,)
    amounts, old = [item.dim for item in given if isinstance(item, Int)], _old_sides(held)
    if len(old) < 2 or len(amounts) != len(given) or len(given) not in (1, 2, 4):
        return _resized(held)
    left, top, right, bottom = (amounts * 4)[:4]
    return _resized(held, [old[0] + top + bottom, old[1] + left + right])


@_transform("Grayscale", "rgb_to_grayscale to_grayscale")
def _grey(m: Machine, held: Tensor, args: Items, kwargs: Keywords) -> Value:
    count = _first(args, kwargs, "num_output_channels", lift(1))
    if (held.rank or 0) < 3 or not isinstance(count, Int):
        return _NO_AXES
    return _like(held, (*held.shape[:-3], count.dim, *held.shape[-2:]), held.dtype)


@native(*members(_SPACES, "Compose"))
def compose(m: Machine, transforms: Value) -> Value:
    def apply(m: Machine, value: Value) -> Value:
        steps = m.items(transforms)
        if not is_fixed(steps):
            return Unknown("its transforms are not known")
        for step in steps:
            value = m.call(step, (value,))
        return value

    return Native(apply)


def _any_of(results: list[Value]) -> Value:
    held = [pixels_of(result) if not isinstance(result, Tensor) else None for result in results]
    return image(join_all(filter(None, held))) if all(held) else join_all(results)


@native(*members(_SPACES, "RandomApply"))
def random_apply(m: Machine, transforms: Value, p: Value = NONE) -> Value:
    return Native(lambda m, value: _any_of([value, m.call(compose(m, transforms), (value,))]))


@native(*members(_SPACES, "RandomChoice"))
def random_choice(m: Machine, transforms: Value, p: Value = NONE) -> Value:
    return Native(lambda m, value: _any_of([m.call(step, (value,)) for step in m.items(transforms)]))


@native(*members(_SPACES, "Lambda"))
def make_lambda(m: Machine, lambd: Value) -> Value:
    return lambd
