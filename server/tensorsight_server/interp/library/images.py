"""PIL images, and torchvision's standard datasets of them. An image is held as the tensor it would become."""

from typing import NamedTuple

from ...dims import ONE, Dim, Origin, symbol, unknown_size
from ...values import CONTIGUOUS, CPU, DTYPES, NONE, TRUE, Int, Seq, Tensor, Unknown, Value
from ..comparisons import decide
from ..constants import TEXT, text_of
from ..machine import Machine
from ..objects import ANY_KEYWORDS, OPAQUE, External, Keywords, List, Object, Run
from ..ops import call_rule
from .builtins import length
from .data import DATASET, LENGTH, remember, stored_length
from .registry import NATIVES, members, model_class, native, native_property

_IMAGE, _PIXELS = "PIL.Image.Image", "<pixels>"
_CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4}
model_class(_IMAGE)


def pixels(*shape: Dim) -> Tensor:
    return Tensor(shape, DTYPES["uint8"], CPU, False, True)


def image(held: Value) -> Value:
    if not isinstance(held, Tensor):
        return held
    return Object(External(_IMAGE), (External(_IMAGE),), {_PIXELS: held, OPAQUE: NONE})


def pixels_of(value: Value) -> Tensor | None:
    """Channels first, of an image or of an array that has them last."""
    if isinstance(value, Tensor) and value.kind == "array" and value.dims and value.rank in (2, 3):
        return Tensor((*(value.dims[2:] or [ONE]), *value.dims[:2]), value.dtype, CPU, False, True)
    return value.attributes.get(_PIXELS) if isinstance(value, Object) and value.is_a(_IMAGE) else None


def sides_of(size: Value) -> list[Dim]:
    """The one or two sizes that an argument gives; two unknown ones if that is not known."""
    items = size.items if isinstance(size, Seq | List) else (size,)
    sizes = [item.dim for item in items if isinstance(item, Int)]
    return sizes if len(sizes) == len(items) in (1, 2) else [symbol(None), symbol(None)]


@native("PIL.Image.open")
def open_image(m: Machine, *args: Value) -> Value:
    held = pixels(symbol(None), symbol(None), symbol(None))
    held.dtype = None
    return image(held)


@native("PIL.Image.fromarray")
def from_array(m: Machine, array: Value, mode: Value = NONE) -> Value:
    return image(pixels_of(array) or Unknown("the array's axes are not known"))


@native(f"{_IMAGE}.convert")
def convert(m: Machine, picture: Object, mode: Value) -> Value:
    channels = _CHANNELS.get(text_of(mode) or "")
    if channels is None:
        return open_image(m)
    return image(pixels(Dim(channels), *picture.attributes[_PIXELS].shape[1:]))


@native(f"{_IMAGE}.resize")
def resize(m: Machine, picture: Object, size: Value, resample: Value = NONE) -> Value:
    held = picture.attributes[_PIXELS]
    return image(held.with_shape((held.shape[0], *(sides_of(size) * 2)[1::-1])))


@native(f"{_IMAGE}.thumbnail")
def shrink(m: Machine, picture: Object, *args: Value, **options: Value) -> Value:
    held = picture.attributes[_PIXELS]
    m.trail.write(picture.attributes, _PIXELS, held.with_shape((held.shape[0], symbol(None), symbol(None))))
    return NONE


@native_property(f"{_IMAGE}.size")
def width_and_height(m: Machine, picture: Object) -> Value:
    return Seq(tuple(map(Int, picture.attributes[_PIXELS].shape[:0:-1])))


def _array_maker(name: str) -> None:
    @native(name)
    def model(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        held = pixels_of(args[0]) if args and isinstance(args[0], Object) else None
        if held and held.dims and (channels := held.dims[0]).value:
            shape = (*held.dims[1:], *[channels] * (channels.value > 1))
            args = (Tensor(shape, held.dtype, CPU, False, kind="array"), *args[1:])
        return call_rule(m, name, args, kwargs, m.site)


for _name in members("numpy", "array asarray"):
    _array_maker(_name)


class _Facts(NamedTuple):
    """`parameters` are the constructor's first ones. `counts` are of the training and of the test images."""

    parameters: str
    channels: int = 3
    side: int | None = None
    counts: tuple[int, int] | None = None
    classes: int | None = None


_TRAIN, _SPLIT = (
    "root train transform target_transform download",
    "root split transform target_transform download",
)
_DATASETS = {
    **dict.fromkeys(("MNIST", "FashionMNIST", "KMNIST"), _Facts(_TRAIN, 1, 28, (60_000, 10_000), 10)),
    "EMNIST": _Facts("root split", 1, 28),
    "USPS": _Facts(_TRAIN, 1, 16, (7_291, 2_007)),
    "CIFAR10": _Facts(_TRAIN, 3, 32, (50_000, 10_000), 10),
    "CIFAR100": _Facts(_TRAIN, 3, 32, (50_000, 10_000), 100),
    "SVHN": _Facts(_SPLIT, 3, 32),
    "STL10": _Facts("root split folds transform target_transform download", 3, 96),
    **dict.fromkeys(("Flowers102", "Food101"), _Facts(_SPLIT)),
    "ImageNet": _Facts("root split"),
    "ImageFolder": _Facts("root transform target_transform"),
    "FakeData": _Facts("size image_size num_classes transform target_transform"),
}


def _contents(m: Machine, name: str, given: Keywords) -> tuple[Dim, Tensor]:
    facts, origin = _DATASETS[name], Origin(m.site.location, f"is a size of {name}'s images")
    if name == "FakeData":
        shape = given.get("image_size", Seq(tuple(Int(Dim(size)) for size in (3, 224, 224))))
        sizes = [
            item.dim if isinstance(item, Int) else symbol(None)
            for item in (*m.items(shape), NONE, NONE, NONE)
        ]
        count = given.get("size", Int(Dim(1000)))
        return count.dim if isinstance(count, Int) else symbol(None), pixels(*sizes[:3])
    sides = [Dim(facts.side, None, origin) if facts.side else symbol(None) for _ in range(2)]
    train = decide(m, given.get("train", TRUE))
    total = Dim(facts.counts[not train]) if facts.counts and train is not None else symbol(None)
    return total, pixels(Dim(facts.channels, None, origin), *sides)


def _dataset(name: str, facts: _Facts) -> None:
    qualified = f"torchvision.datasets.{name}"
    model_class(qualified, DATASET)
    NATIVES.update({f"{qualified}.__getitem__": _example, f"{qualified}.__len__": _length})

    @native(f"{qualified}.__init__")
    def initialise(m: Machine, dataset: Object, /, *args: Value, **options: Value) -> Value:
        names = facts.parameters.split()
        given = dict(zip(names, args, strict=False)) | options
        if len(args) > len(names) or ANY_KEYWORDS in given or "loader" in given:
            return remember(m, dataset, {})
        count, held = _contents(m, name, given)
        fields = {key: given.get(key, NONE) for key in ("transform", "target_transform")}
        fields |= {LENGTH: Int(count), _PIXELS: held}
        if facts.classes:
            fields["classes"] = m.new_list((Run((TEXT,), Dim(facts.classes)),))
        if name.endswith("MNIST"):
            fields["data"] = pixels(count, *(held.dims or ())[1:])
            fields["targets"] = Tensor((count,), DTYPES["int64"], CPU, False, True, CONTIGUOUS)
        elif name.startswith("CIFAR"):
            fields["data"] = Tensor(
                (count, *held.shape[1:], held.shape[0]), held.dtype, CPU, False, kind="array"
            )
            fields["targets"] = m.new_list((Run((Int(unknown_size()),), count),))
        return remember(m, dataset, fields)


def _length(m: Machine, dataset: Object) -> Value:
    """Scripts keep only some examples by replacing `data`."""
    return (
        length(m, dataset.attributes["data"]) if "data" in dataset.attributes else stored_length(m, dataset)
    )


def _example(m: Machine, dataset: Object, index: Value) -> Value:
    if _PIXELS not in dataset.attributes:
        return Unknown("the dataset's arguments are not known")
    parts = (image(dataset.attributes[_PIXELS]), "transform"), (Int(unknown_size()), "target_transform")
    return Seq(
        tuple(
            part if (change := m.attribute(dataset, name)) == NONE else m.call(change, (part,))
            for part, name in parts
        )
    )


for _name, _facts in _DATASETS.items():
    _dataset(_name, _facts)
