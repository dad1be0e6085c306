"""NumPy's readers and writers of files."""

from pathlib import Path

from ....dims import Dim, SizeOrigin, at_most, symbol
from ....project.config_files import ConfigError
from ....project.headers import array_header, first_fields
from ....values import (
    CPU,
    DTYPES,
    FALSE,
    NONE,
    TRUE,
    Const,
    DType,
    Int,
    Rest,
    Seq,
    Shape,
    Tensor,
    Unknown,
    Value,
)
from ...core.constants import text_of
from ...core.containers import ANY_KEYWORDS, List, Range
from ...core.joining import count_items
from ...core.machine import Machine
from ...core.natives import gives, members, model_class, native
from ...core.objects import OPAQUE, External, Object
from ...core.sequences import known_int
from ...python.rule_bridge import operand
from ..stdlib.files import file_name, file_to_read, note_written
from ..stdlib.instances import instance_of

_ARCHIVE, _SOURCE = "numpy.lib.npyio.NpzFile", "<source>"
_FLOAT64, _NO_ROWS = DTYPES["float64"], Int(Dim(0))

model_class(_ARCHIVE)
gives(NONE, *members(_ARCHIVE, "__exit__ close"))


def array_of(shape: Shape, dtype: DType | None) -> Tensor:
    return Tensor(shape, dtype, CPU, False, kind="array")


def find_data(m: Machine, source: Value) -> Path | None:
    try:
        return file_to_read(m, source)
    except ConfigError:
        return None


def row_count(m: Machine) -> Dim:
    """A table is taken to have more than one row."""
    return symbol("N", SizeOrigin(m.site.location, "is the number of rows in the file"), low=2)


def _saved_array(m: Machine, source: Value, member: str | None) -> Value:
    path = find_data(m, source)
    header = path and array_header(path, member)
    if not path or not header or header.dtype not in DTYPES:
        return array_of((Rest("no plain array of that name was found in the workspace"),), None)
    origin = SizeOrigin(m.site.location, f"is in the header of `{path.name}`")
    return array_of(tuple(Dim(size, None, origin) for size in header.shape), DTYPES[header.dtype or ""])


@native("numpy.load")
def load(m: Machine, file: Value, *args: Value, **options: Value) -> Value:
    name = file_name(file) or ""
    if name.endswith(".npz"):
        return instance_of(External(_ARCHIVE), {_SOURCE: file, OPAQUE: NONE})
    if name.endswith(".npy") and (known := m.root.world.get(("saved", name))):
        return known.copy() if isinstance(known, Tensor) else known
    found = _saved_array(m, file, None) if name.endswith(".npy") else None
    # It may hold pickled objects.
    return (
        found if isinstance(found, Tensor) and found.dtype else Unknown("its file was not read", of_op=True)
    )


@native(f"{_ARCHIVE}.__enter__")
def entered(m: Machine, archive: Object) -> Value:
    return archive


@native(f"{_ARCHIVE}.__getitem__")
def member(m: Machine, archive: Object, key: Value) -> Value:
    source, name = archive.attributes[_SOURCE], text_of(key)
    known = m.root.world.get(("saved", file_name(source), name))
    found = known or (name and _saved_array(m, source, name))
    return (
        found.copy()
        if isinstance(found, Tensor) and found.dtype
        else Unknown("its file was not read", of_op=True)
    )


def _note_saved(m: Machine, file: Value, suffix: str, arrays: dict[str | None, Value]) -> Value:
    m.path.may_raise()
    if name := file_name(file):
        name = name if name.endswith(suffix) else name + suffix
        note_written(m, Const(name))
        for key, array in arrays.items():
            is_plain = (
                isinstance(array, Tensor) and array.kind == "array" and array.dtype and not m.path.doubt
            )
            kept = array if is_plain else Unknown("what was saved is not known", of_op=True)
            m.root.world[("saved", name, key) if key else ("saved", name)] = kept
    return NONE


@native("numpy.save")
def save(m: Machine, file: Value, arr: Value, *args: Value, **options: Value) -> Value:
    return _note_saved(m, file, ".npy", {None: arr})


@native("numpy.savez", "numpy.savez_compressed")
def save_archive(m: Machine, file: Value, *args: Value, **arrays: Value) -> Value:
    return _note_saved(m, file, ".npz", dict(arrays.items()))


@native("numpy.savetxt")
def save_text(m: Machine, fname: Value, *args: Value, **options: Value) -> Value:
    m.path.may_raise()
    note_written(m, fname)
    return NONE


@native("numpy.loadtxt", "numpy.genfromtxt")
def load_table(
    m: Machine,
    fname: Value,
    dtype: Value = _FLOAT64,
    *,
    delimiter: Value = NONE,
    skiprows: Value = _NO_ROWS,
    skip_header: Value = _NO_ROWS,
    usecols: Value = NONE,
    unpack: Value = FALSE,
    encoding: Value = NONE,
    **others: Value,
) -> Value:
    """NumPy drops the axis of a single column."""
    kind, path = operand(m, dtype), find_data(m, fname)
    kind = DTYPES.get(text_of(kind) or "", kind)
    if not isinstance(kind, DType) or others.keys() & {"names", ANY_KEYWORDS}:
        return Unknown("the dtype of its rows is not known", of_op=True)
    skipped = known_int(skiprows), known_int(skip_header)
    fields = path and first_fields(path, text_of(delimiter))
    width: Dim | None = None
    if usecols != NONE:
        width = count_items(m.items(usecols)) if isinstance(usecols, Seq | List | Range) else None
        width = Dim(1) if isinstance(usecols, Int) else width
    elif fields and "#" not in "".join(fields) and (delimiter == NONE or text_of(delimiter)):
        # A line that is skipped may be a title, unless it has the same separators.
        is_typical = skipped == (0, 0) or (skipped in ((0, 1), (1, 0)) and delimiter != NONE and fields[1:])
        width = (
            Dim(len(fields), None, SizeOrigin(m.site.location, "is the number of columns"))
            if is_typical
            else None
        )
    if usecols == NONE and text_of(delimiter) and not path:  # a delimiter has columns to part
        width = symbol(None, low=2)
    if width is None or others or unpack not in (TRUE, FALSE) or not (width.value == 1 or at_most(2, width)):
        return array_of((Rest("the number of its columns is not known"),), kind)
    shape = (row_count(m),) if width.value == 1 else (row_count(m), width)
    return array_of(shape[::-1] if unpack == TRUE else shape, kind)


@native("numpy.fromfile")
def load_bytes(m: Machine, file: Value, dtype: Value = _FLOAT64, *args: Value, **options: Value) -> Value:
    kind = operand(m, dtype)
    m.path.may_raise()
    return (
        array_of((symbol(None),), kind)
        if isinstance(kind, DType)
        else Unknown("its dtype is not known", of_op=True)
    )
