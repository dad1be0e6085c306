"""torchvision's standard datasets and transforms. A PIL image is held as the tensor that it would become."""

from collections.abc import Callable

from ...dims import Dim, Origin, symbol, unknown_size
from ...values import CPU, DTYPES, NONE, TRUE, DType, Int, Rest, Seq, Tensor, Unknown, Value
from ..comparisons import decide
from ..constants import text_of
from ..joining import is_fixed
from ..machine import Machine
from ..objects import ANY_KEYWORDS, OPAQUE, External, Keywords, List, Native, Object
from .data import DATASET, remember
from .registry import NATIVES, model_class, native

_IMAGE, _PIXELS, _LENGTH = "PIL.Image.Image", "<pixels>", "<length>"
_SPACES = ("torchvision.transforms", "torchvision.transforms.v2")
# Channels, side, and the number of training and of test images.
_DATASETS = {
    "MNIST": (1, 28, 60_000, 10_000),
    "FashionMNIST": (1, 28, 60_000, 10_000),
    "KMNIST": (1, 28, 60_000, 10_000),
    "EMNIST": (1, 28, None, None),
    "USPS": (1, 16, 7_291, 2_007),
    "CIFAR10": (3, 32, 50_000, 10_000),
    "CIFAR100": (3, 32, 50_000, 10_000),
    "SVHN": (3, 32, None, None),
    "STL10": (3, 96, None, None),
    **dict.fromkeys(
        ["ImageFolder", "ImageNet", "Flowers102", "Food101", "OxfordIIITPet"], (3, None, None, None)
    ),
}
_KEEP_SHAPE = """Normalize RandomHorizontalFlip RandomVerticalFlip ColorJitter RandomAffine RandomPerspective
    RandomGrayscale RandomErasing GaussianBlur RandomInvert RandomPosterize RandomSolarize RandomAutocontrast
    RandomEqualize RandomAdjustSharpness AutoAugment RandAugment TrivialAugmentWide AugMix ToPureTensor"""

model_class(_IMAGE)
Transform = Callable[[Machine, Tensor, tuple[Value, ...], Keywords], Value]


def _pixels(*shape: Dim) -> Tensor:
    return Tensor(shape, DTYPES["uint8"], CPU, False, True)


def _image(pixels: Value) -> Value:
    return (
        Object(External(_IMAGE), (External(_IMAGE),), {_PIXELS: pixels, OPAQUE: NONE})
        if isinstance(pixels, Tensor)
        else pixels
    )


def _any_image(channels: Dim) -> Value:
    return _image(_pixels(channels, symbol(None), symbol(None)))


@native("PIL.Image.open")
def open_image(m: Machine, *args: Value) -> Value:
    return _any_image(symbol(None))


@native(f"{_IMAGE}.convert")
def convert(m: Machine, image: Object, mode: Value) -> Value:
    channels = {"RGB": 3, "L": 1, "RGBA": 4}.get(text_of(mode) or "")
    return _image(_pixels(Dim(channels) if channels else symbol(None), *image.attributes[_PIXELS].shape[1:]))


def _dataset(
    name: str, channels: int, side: int | None, train_count: int | None, test_count: int | None
) -> None:
    def initialise(m: Machine, dataset: Object, root: Value = NONE, *args: Value, **options: Value) -> Value:
        names = ("transform",) if name == "ImageFolder" else ("train", "transform") if train_count else ()
        given = dict(zip(names, args, strict=False)) | options
        if len(args) > len(names) or ANY_KEYWORDS in given or given.get("target_transform", NONE) != NONE:
            return remember(
                m,
                dataset,
                {_LENGTH: Int(unknown_size()), "transform": Unknown("its transforms are not known")},
            )
        origin = Origin(m.site.location, f"is a size of {name}'s images")
        sides = [Dim(side, None, origin) if side else symbol(None) for _ in range(2)]
        count = {True: train_count, False: test_count, None: None}[decide(m, given.get("train", TRUE))]
        pixels = _pixels(Dim(channels, None, origin), *sides)
        fields = {_LENGTH: Int(Dim(count) if count else symbol(None)), _PIXELS: pixels}
        return remember(m, dataset, fields | {"transform": given.get("transform", NONE)})

    qualified = f"torchvision.datasets.{name}"
    model_class(qualified, DATASET)
    NATIVES.update({f"{qualified}.__init__": initialise, f"{qualified}.__getitem__": _example})
    NATIVES[f"{qualified}.__len__"] = lambda m, dataset: m.attribute(dataset, _LENGTH)


def _example(m: Machine, dataset: Object, index: Value) -> Value:
    image, transform = _image(m.attribute(dataset, _PIXELS)), m.attribute(dataset, "transform")
    label = (
        transform
        if isinstance(transform, Unknown) and _PIXELS not in dataset.attributes
        else Int(unknown_size())
    )
    return Seq((image if transform == NONE else m.call(transform, (image,)), label))


for _name, _facts in _DATASETS.items():
    _dataset(_name, *_facts)


def _transform(names: str, makes: str = "same") -> Callable[[Transform], Transform]:
    """`makes` says whether the result is a "tensor", an "image", or the "same" as the input."""

    def register(change: Transform) -> Transform:
        def make(m: Machine, *args: Value, **kwargs: Value) -> Value:
            def apply(m: Machine, value: Value) -> Value:
                is_image = isinstance(value, Object) and value.is_a(_IMAGE)
                pixels = value.attributes[_PIXELS] if isinstance(value, Object) and is_image else value
                if isinstance(pixels, Tensor) and pixels.kind == "array":
                    dims = pixels.dims or ()
                    pixels = (
                        _pixels(*(dims[2:] or [Dim(1)]), *dims[:2])
                        if len(dims) in (2, 3)
                        else Unknown("its axes are not known")
                    )
                    is_image = True
                if not isinstance(pixels, Tensor):
                    pixels, is_image = _pixels(symbol(None), symbol(None), symbol(None)), True
                    pixels.guessed = True
                changed = change(m, pixels, args, kwargs)
                return _image(changed) if makes == "image" or (makes == "same" and is_image) else changed

            return Native(apply)

        NATIVES.update({f"{space}.{name}": make for space in _SPACES for name in names.split()})
        return change

    return register


def _like(pixels: Tensor, shape: tuple[Dim | Rest, ...], dtype: DType | None) -> Tensor:
    return Tensor(shape, dtype, pixels.device, pixels.requires_grad, guessed=pixels.guessed)


@_transform(_KEEP_SHAPE)
def _same(m: Machine, pixels: Tensor, args: tuple[Value, ...], kwargs: Keywords) -> Value:
    return pixels


_transform("PILToTensor ToImage", "tensor")(_same)
_transform("ToPILImage", "image")(_same)


@_transform("ToTensor", "tensor")
def _to_tensor(m: Machine, pixels: Tensor, args: tuple[Value, ...], kwargs: Keywords) -> Value:
    return _like(pixels, pixels.shape, m.modes.default_dtype if not pixels.guessed else None)


@_transform("ToDtype ConvertImageDtype")
def _to_dtype(m: Machine, pixels: Tensor, args: tuple[Value, ...], kwargs: Keywords) -> Value:
    dtype = args[0] if args else kwargs.get("dtype")
    return _like(pixels, pixels.shape, dtype if isinstance(dtype, DType) else None)


def _sides(args: tuple[Value, ...], kwargs: Keywords) -> list[Dim]:
    size = args[0] if args else kwargs.get("size", NONE)
    items = size.items if isinstance(size, Seq | List) else (size,)
    sizes = [item.dim for item in items if isinstance(item, Int)]
    return sizes if len(sizes) == len(items) in (1, 2) else [symbol(None), symbol(None)]


def _resized(pixels: Tensor, sides: list[Dim]) -> Value:
    if len(pixels.shape) < 2 or not all(isinstance(axis, Dim) for axis in pixels.shape[-2:]):
        return Unknown("the image's axes are not known")
    return _like(pixels, (*pixels.shape[:-2], *sides), pixels.dtype)


@_transform("CenterCrop RandomCrop RandomResizedCrop")
def _crop(m: Machine, pixels: Tensor, args: tuple[Value, ...], kwargs: Keywords) -> Value:
    return _resized(pixels, (_sides(args, kwargs) * 2)[:2])


@_transform("Resize")
def _resize(m: Machine, pixels: Tensor, args: tuple[Value, ...], kwargs: Keywords) -> Value:
    """One number sets the shorter side."""
    sides = _sides(args, kwargs)
    if len(sides) == 1:
        old = [axis.form for axis in pixels.shape[-2:] if isinstance(axis, Dim)]
        sides = (
            sides * 2
            if len(old) == 2 and old[0] == old[1] and "max_size" not in kwargs
            else [symbol(None), symbol(None)]
        )
    return _resized(pixels, sides)


@_transform("RandomRotation")
def _rotate(m: Machine, pixels: Tensor, args: tuple[Value, ...], kwargs: Keywords) -> Value:
    return (
        pixels if len(args) < 3 and "expand" not in kwargs else _resized(pixels, [symbol(None), symbol(None)])
    )


@_transform("Pad")
def _pad(m: Machine, pixels: Tensor, args: tuple[Value, ...], kwargs: Keywords) -> Value:
    padding = args[0] if args else kwargs.get("padding")
    sides = [
        side + 2 * padding.dim if isinstance(padding, Int) and isinstance(side, Dim) else symbol(None)
        for side in pixels.shape[-2:]
    ]
    return _resized(pixels, sides)


@_transform("Grayscale")
def _grey(m: Machine, pixels: Tensor, args: tuple[Value, ...], kwargs: Keywords) -> Value:
    count = args[0] if args else kwargs.get("num_output_channels", Int(Dim(1)))
    if pixels.rank != 3 or not isinstance(count, Int):
        return Unknown("the image's axes are not known")
    return _like(pixels, (count.dim, *pixels.shape[1:]), pixels.dtype)


@native(*(f"{space}.Compose" for space in _SPACES))
def compose(m: Machine, transforms: Value) -> Value:
    def apply(m: Machine, value: Value) -> Value:
        steps = m.items(transforms)
        if not is_fixed(steps):
            return Unknown("its transforms are not known")
        for step in steps:
            value = m.call(step, (value,))
        return value

    return Native(apply)


@native(*(f"{space}.Lambda" for space in _SPACES))
def make_lambda(m: Machine, function: Value) -> Value:
    return function
