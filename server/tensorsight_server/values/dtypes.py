"""Element types and devices. There is one `DType` object for each type, shared by torch and NumPy."""

from dataclasses import dataclass
from enum import IntEnum

from .base import Value


class Category(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOATING = 2
    COMPLEX = 3


@dataclass(slots=True, eq=False)
class DType(Value):
    name: str
    category: Category
    itemsize: int

    def __str__(self) -> str:
        return self.name


DTYPES = {
    name: DType(name, category, itemsize)
    for category, itemsize, names in (
        (Category.BOOL, 1, "bool"),
        (Category.INTEGER, 1, "uint8 int8"),
        (Category.INTEGER, 2, "int16 uint16"),
        (Category.INTEGER, 4, "int32 uint32"),
        (Category.INTEGER, 8, "int64 uint64"),
        (Category.FLOATING, 1, "float8_e4m3fn float8_e5m2"),
        (Category.FLOATING, 2, "float16 bfloat16"),
        (Category.FLOATING, 4, "float32"),
        (Category.FLOATING, 8, "float64"),
        (Category.COMPLEX, 4, "complex32"),
        (Category.COMPLEX, 8, "complex64"),
        (Category.COMPLEX, 16, "complex128"),
    )
    for name in names.split()
}


@dataclass(slots=True, unsafe_hash=True)
class Device(Value):
    """`or_cpu` marks the result of `"cuda" if torch.cuda.is_available() else "cpu"`: both must work."""

    kind: str
    index: int | None = None
    or_cpu: bool = False

    def __str__(self) -> str:
        name = self.kind if self.index is None else f"{self.kind}:{self.index}"
        return f"{name} or cpu" if self.or_cpu else name


CPU = Device("cpu")
