"""torchvision's standard datasets of images."""

from typing import NamedTuple

from ....dims import Dim, SizeOrigin, symbol, unknown_size
from ....values import CONTIGUOUS, CPU, DTYPES, NONE, TRUE, Int, Seq, Tensor, Unknown, Value
from ...core.constants import TEXT
from ...core.containers import ANY_KEYWORDS, ItemRun, Keywords
from ...core.machine import Machine
from ...core.natives import NATIVES, model_class, native
from ...core.objects import Object
from ...python.comparisons import decide
from ..pytorch.data import DATASET, LENGTH, stored_length
from ..stdlib.builtins import length
from ..stdlib.instances import remember
from .images import PIXELS, image, pixels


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
    facts, origin = _DATASETS[name], SizeOrigin(m.site.location, f"is a size of {name}'s images")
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
        fields |= {LENGTH: Int(count), PIXELS: held}
        if facts.classes:
            fields["classes"] = m.new_list((ItemRun((TEXT,), Dim(facts.classes)),))
        if name.endswith("MNIST"):
            fields["data"] = pixels(count, *(held.dims or ())[1:])
            fields["targets"] = Tensor((count,), DTYPES["int64"], CPU, False, True, CONTIGUOUS)
        elif name.startswith("CIFAR"):
            fields["data"] = Tensor(
                (count, *held.shape[1:], held.shape[0]), held.dtype, CPU, False, kind="array"
            )
            fields["targets"] = m.new_list((ItemRun((Int(unknown_size()),), count),))
        return remember(m, dataset, fields)


def _length(m: Machine, dataset: Object) -> Value:
    """Scripts keep only some examples by replacing `data`."""
    return (
        length(m, dataset.attributes["data"]) if "data" in dataset.attributes else stored_length(m, dataset)
    )


def _example(m: Machine, dataset: Object, index: Value) -> Value:
    if PIXELS not in dataset.attributes:
        return Unknown("the dataset's arguments are not known")
    parts = (image(dataset.attributes[PIXELS]), "transform"), (Int(unknown_size()), "target_transform")
    return Seq(
        tuple(
            part if (change := m.attribute(dataset, name)) == NONE else m.call(change, (part,))
            for part, name in parts
        )
    )


for _name, _facts in _DATASETS.items():
    _dataset(_name, _facts)
