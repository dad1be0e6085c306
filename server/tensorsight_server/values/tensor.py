"""Tensors, NumPy arrays and built-in layers. In every field, None means "not known"."""

from dataclasses import dataclass, field
from typing import Literal, cast

from ..dims import DIFFERENT, EQUAL, ONE, Dim, SizeOrigin, compare, product
from .base import Rest, Shape, Value, counts
from .dtypes import Device, DType


@dataclass(slots=True, unsafe_hash=True)
class Layout:
    """How the elements lie in memory.

    `order` lists the axes from the outermost in memory to the innermost, and is empty for the usual order.
    `strides` is given only where there are gaps or repeats, as after slicing or `expand`.
    """

    order: tuple[int, ...] = ()
    strides: tuple[Dim, ...] | None = None
    origin: SizeOrigin | None = field(default=None, compare=False)  # of the order


CONTIGUOUS = Layout()


@dataclass(slots=True, unsafe_hash=True)
class Tensor(Value):
    """`shape` holds at most one `Rest`. `guessed` says that the number or order of axes is a guess.

    The kind "number" is a Python number that a rule takes as an operand; no rule returns one.
    `history` is what rules remember of where the tensor came from, such as its step in autograd's graph.
    """

    shape: Shape
    dtype: DType | None = None
    device: Device | None = None
    requires_grad: bool | None = None
    leaf: bool | None = None
    layout: Layout | None = None
    guessed: bool = False
    kind: Literal["tensor", "parameter", "array", "number"] = "tensor"
    history: object = field(default=None, compare=False, repr=False)

    def copy(self) -> "Tensor":
        """For changing some fields before anyone else has seen the result."""
        return Tensor(
            self.shape, self.dtype, self.device, self.requires_grad, self.leaf, self.layout, self.guessed,
            self.kind, self.history,
        )  # fmt: skip

    def with_shape(self, shape: Shape) -> "Tensor":
        """The same tensor with its sizes spelled otherwise, or better known."""
        changed = self.copy()
        changed.shape = shape
        return changed

    @property
    def dims(self) -> tuple[Dim, ...] | None:
        """The shape, if the number of axes is known."""
        return None if Rest in map(type, self.shape) else cast("tuple[Dim, ...]", self.shape)

    @property
    def rank(self) -> int | None:
        return None if Rest in map(type, self.shape) else len(self.shape)

    @property
    def rest(self) -> Rest | None:
        return next((axis for axis in self.shape if isinstance(axis, Rest)), None)

    @property
    def numel(self) -> Dim:
        return product(counts(self.shape))

    @property
    def strides(self) -> tuple[Dim, ...] | None:
        """The stride of an axis of size 1 means nothing, and may differ from what torch reports."""
        dims = self.dims
        if self.layout is None or dims is None:
            return None
        if self.layout.strides is not None:
            return self.layout.strides
        strides, step = [ONE] * len(dims), ONE
        for axis in reversed(self.layout.order or range(len(dims))):
            strides[axis] = step
            step = step * dims[axis]
        return tuple(strides)

    @property
    def contiguous(self) -> bool | None:
        """A size that is only a name is taken to be more than 1 here, as it nearly always is."""
        if self.layout == CONTIGUOUS:
            return True
        dims, strides = self.dims, self.strides
        if dims is None or strides is None:
            return None
        if any(dim.form == 0 for dim in dims):
            return True
        assert self.layout
        if self.layout.strides is None:
            order = [axis for axis in self.layout.order if dims[axis].form != 1]
            return order == sorted(order)
        answer: bool | None = True
        step = ONE
        for dim, stride in zip(reversed(dims), reversed(strides), strict=True):
            verdict = EQUAL if dim.form == 1 else compare(stride, step)
            if verdict is DIFFERENT:
                return False
            answer = answer if verdict is EQUAL else None
            step = step * dim
        return answer


@dataclass(slots=True, eq=False)
class TorchLayer(Value):
    """An instance of a built-in layer class, such as `torch.nn.Linear`.

    `settings` has the constructor's arguments. `tensors` has parameters and buffers by their dotted names;
    an `Unknown` entry is a parameter that may or may not be there, or that a lazy layer has yet to make.
    """

    name: str
    settings: dict[str, Value]
    tensors: dict[str, Value]


def unknown_tensor(reason: str = "", *, free: bool = False) -> Tensor:
    """A tensor of which nothing is known. Make it `free` if it is an input of the code."""
    return Tensor((Rest(reason, free=free),))


def show_shape(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"
