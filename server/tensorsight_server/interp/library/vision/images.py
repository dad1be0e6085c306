"""PIL images. An image is held as the tensor that it would become."""

from ....dims import ONE, Dim, symbol
from ....values import CPU, DTYPES, NONE, Int, Seq, Tensor, Unknown, Value
from ...core.constants import text_of
from ...core.containers import List
from ...core.machine import Machine
from ...core.natives import members, model_class, native, native_property
from ...core.objects import OPAQUE, External, Object
from ...python.rule_bridge import call_rule
from ..stdlib.instances import instance_of

_IMAGE, PIXELS = "PIL.Image.Image", "<pixels>"
_CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4}
model_class(_IMAGE)


def pixels(*shape: Dim) -> Tensor:
    return Tensor(shape, DTYPES["uint8"], CPU, False, True)


def image(held: Value) -> Value:
    if not isinstance(held, Tensor):
        return held
    return instance_of(External(_IMAGE), {PIXELS: held, OPAQUE: NONE})


def pixels_of(value: Value) -> Tensor | None:
    """Channels first, of an image or of an array that has them last."""
    if isinstance(value, Tensor) and value.kind == "array" and value.dims and value.rank in (2, 3):
        return Tensor((*(value.dims[2:] or [ONE]), *value.dims[:2]), value.dtype, CPU, False, True)
    return value.attributes.get(PIXELS) if isinstance(value, Object) and value.is_a(_IMAGE) else None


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
    held = pixels_of(array)
    if held and held.dtype is not DTYPES["uint8"]:
        held = held.copy()
        held.dtype = None  # PIL has types of its own
    return image(held or Unknown("the array's axes are not known"))


@native(f"{_IMAGE}.convert")
def convert(m: Machine, picture: Object, mode: Value) -> Value:
    channels = _CHANNELS.get(text_of(mode) or "")
    if channels is None:
        return open_image(m)
    return image(pixels(Dim(channels), *picture.attributes[PIXELS].shape[1:]))


@native(f"{_IMAGE}.resize")
def resize(m: Machine, picture: Object, size: Value, resample: Value = NONE) -> Value:
    held = picture.attributes[PIXELS]
    return image(held.with_shape((held.shape[0], *(sides_of(size) * 2)[1::-1])))


@native(f"{_IMAGE}.thumbnail")
def shrink(m: Machine, picture: Object, *args: Value, **options: Value) -> Value:
    held = picture.attributes[PIXELS]
    m.trail.write(picture.attributes, PIXELS, held.with_shape((held.shape[0], symbol(None), symbol(None))))
    return NONE


@native_property(f"{_IMAGE}.size")
def width_and_height(m: Machine, picture: Object) -> Value:
    return Seq(tuple(map(Int, picture.attributes[PIXELS].shape[:0:-1])))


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
