"""The parts of pandas that lie between a file and a tensor. Any other method gives an unknown."""

from collections.abc import Callable
from dataclasses import replace

from ....dims import Dim, SizeOrigin, symbol, unknown_size
from ....project.headers import first_fields
from ....rules.core.promotion import FLOAT64, INT64
from ....values import (
    DTYPES,
    FALSE,
    NONE,
    TRUE,
    Const,
    DType,
    Int,
    Scalar,
    Seq,
    Slice,
    Tensor,
    Unknown,
    Value,
    size_of,
)
from ...checks.parsed import PARSED
from ...core.constants import text_of
from ...core.containers import ANY_KEYWORDS, CONTENT, Dict, ItemRun, Items, Keywords, List
from ...core.joining import is_fixed
from ...core.machine import Machine
from ...core.natives import NATIVES, PROPERTIES, gives, members, model_class, native, native_property
from ...core.objects import ARRAY_LIKE, MASK, UNKNOWN_BASE, External, Native, Object, Ratio
from ...core.sequences import known_int, some_items
from ...python.classes import new_object
from ...python.rule_bridge import operand
from ...python.subscripts import sequence_item
from ..stdlib.builtins import content, iterator
from ..stdlib.files import note_written
from .arrays import array_of, find_data, row_count
from .tables import Column, Kind, Table, as_table, kind_of, take_columns, take_rows

_FRAME, _SERIES, _INDEX, _LOCATOR = (f"pandas.{name}" for name in ("DataFrame", "Series", "Index", "Locator"))
_CELL = "<cell>"
_BOTH, _TABLE = f"{_FRAME} {_SERIES}", "<table>"
_NOT_KNOWN = Unknown("what pandas gives here is not followed")
_COMMA, _INFER, _ZERO = Const(","), Const("infer"), Int(Dim(0))
# These options of `read_csv` change neither the columns nor their dtypes.
_HARMLESS = frozenset(["encoding", "low_memory", "na_values", "nrows", "on_bad_lines", "memory_map"])
_CHANGE_IN_PLACE = ("pop", "insert", "update", "isetitem")
_MAY_CHANGE = ("to_", "rename", "set_", "eval", "where", "mask")  # they write, or take `inplace`
# A column of one of these names is not reached as an attribute.
_ATTRIBUTES = ("index", "name", "size", "count", "mean", "min", "max", "sum", "std", "mode", "rank", "T")

model_class(ARRAY_LIKE)
for _name in (_FRAME, _SERIES):
    model_class(_name, ARRAY_LIKE)
model_class(_INDEX, ARRAY_LIKE, "tuple")
model_class(_LOCATOR)
model_class(_CELL, ARRAY_LIKE, UNKNOWN_BASE.name)  # a number or a text


def table_of(value: Value) -> Table | None:
    held = value.attributes.get(_TABLE) if isinstance(value, Object) else None
    return held if isinstance(held, Table) else None


def wrapped(m: Machine, table: Table | None) -> Value:
    rank = 0 if table is None else len(table.array().shape)
    if table is None or not (rank or table.kind):  # an item of an unknown kind may be a list
        return _NOT_KNOWN
    made = new_object(m, External((_CELL, _SERIES, _FRAME)[rank]))
    m.trail.write(made.attributes, _TABLE, table)
    return made


def _change(m: Machine, owner: Object, table: Table | None) -> Value:
    m.trail.write(owner.attributes, _TABLE, table or _NOT_KNOWN)
    return NONE


def _dtype(m: Machine, dtype: Value) -> DType | None:
    found = operand(m, dtype)
    names = {"float": FLOAT64, "int": INT64, **DTYPES}
    return found if isinstance(found, DType) else names.get(text_of(found) or "")


def _names(m: Machine, value: Value) -> list[str] | None:
    names = [
        text_of(item) for item in (m.items(value) if isinstance(value, Seq | List | Object) else (value,))
    ]
    return None if None in names or len(set(names)) < len(names) else [name or "" for name in names]


@native("pandas.read_csv")
def read_csv(
    m: Machine,
    filepath_or_buffer: Value,
    *,
    sep: Value = _COMMA,
    delimiter: Value = NONE,
    header: Value = _INFER,
    names: Value = NONE,
    usecols: Value = NONE,
    index_col: Value = NONE,
    dtype: Value = NONE,
    **others: Value,
) -> Value:
    path, separator = find_data(m, filepath_or_buffer), text_of(sep if delimiter == NONE else delimiter) or ""
    if others.keys() & {"chunksize", "iterator", "squeeze", ANY_KEYWORDS} or not isinstance(
        header, Const | Int
    ):
        return _NOT_KNOWN
    is_plain = others.keys() <= _HARMLESS
    is_parsed = dtype == NONE and others.keys().isdisjoint(["converters", "dtype_backend"])
    kind: Kind = PARSED if is_parsed else _dtype(m, dtype) if is_plain else None
    fields = first_fields(path, separator) if path and len(separator) == 1 and is_plain else None
    labels: list[str | None] | None = None
    if names != NONE:
        given = _names(m, names) if is_plain else None
        labels = [*given] if given else None
    elif fields and header == NONE:
        labels = [None] * len(fields)
    elif fields and (header == _INFER or known_int(header) == 0) and len(set(fields)) == len(fields):
        labels = [name or f"Unnamed: {at}" for at, name in enumerate(fields)]
    table = Table(row_count(m), symbol(None), (), kind)
    if labels and usecols != NONE:
        wanted = _names(m, usecols)
        labels = [name for name in labels if name in wanted] if wanted else None
    if labels and index_col not in (NONE, FALSE):
        at = (
            labels.index(text_of(index_col))
            if text_of(index_col) and text_of(index_col) in labels
            else known_int(index_col)
        )
        is_safe = (
            at is not None
            and 0 <= at < len(labels)
            and (text_of(index_col) or labels[0] in ("Unnamed: 0", None))
        )
        labels = labels[: at or 0] + labels[(at or 0) + 1 :] if is_safe else None
    if labels:
        table = Table.of(table.rows, tuple((name, kind) for name in labels))
        table = replace(
            table, width=Dim(len(labels), None, SizeOrigin(m.site.location, "is the number of columns"))
        )
    return wrapped(m, table)


@native(*members("pandas", "read_parquet read_feather"))
def read_binary(m: Machine, *args: Value, **options: Value) -> Value:
    m.path.may_raise()
    return wrapped(m, Table(row_count(m), symbol(None)))


def _column_kind(value: Value) -> Kind:
    table = table_of(value)
    return (
        table.kind
        if table
        else kind_of(value)
        if isinstance(value, Tensor) and value.kind == "array"
        else None
    )


@native(_FRAME)
def make_frame(m: Machine, data: Value = NONE, *, columns: Value = NONE, **others: Value) -> Value:
    table = as_table(data) if isinstance(data, Tensor) and data.rank == 2 and not others else None
    if table and (names := _names(m, columns)) and table.width and table.width.value == len(names):
        table = Table.of(table.rows, tuple((name, table.kind) for name in names))
    if isinstance(data, Dict) and not data.entries.others and columns == NONE and not others:
        known = data.entries.known
        arrays = [held for held in known.values() if isinstance(held, Tensor) and held.rank == 1]
        if arrays and len(arrays) == len(known):
            table = Table.of(
                arrays[0].numel, tuple((text_of(key), _column_kind(held)) for key, held in known.items())
            )
    return wrapped(m, table)


@native(*members(_BOTH, "__getattr__"))
def attribute(m: Machine, owner: Object, name: Value) -> Value:
    """A column, or a method that is not followed. Such a method may change the table in place."""
    table, text = table_of(owner), text_of(name) or ""
    if table and table.position(name) is not None and text not in _ATTRIBUTES:
        return wrapped(m, take_columns(table, name, False))

    def method(m: Machine, /, *args: Value, **options: Value) -> Value:
        m.path.may_raise()
        if text in _CHANGE_IN_PLACE or options.keys() & {"inplace", ANY_KEYWORDS}:
            _change(m, owner, None)
        if text.startswith("to_"):
            note_written(m, args[0] if args else options.get("path_or_buf", NONE))
        return _NOT_KNOWN

    return Native(method) if text in _CHANGE_IN_PLACE or text.startswith(_MAY_CHANGE) else _NOT_KNOWN


@native(*members(_BOTH, "__setattr__"))
def set_attribute(m: Machine, owner: Object, name: Value, value: Value) -> Value:
    table = table_of(owner)
    if table and name == Const("columns"):
        return _change(m, owner, table.some_columns(table.width))
    if table and table.columns and table.position(name) is None:
        return NONE
    return _change(m, owner, table and table.cast(None))


@native(*members(_BOTH, "__array__ to_numpy"))
def to_numpy(m: Machine, owner: Value, dtype: Value = NONE, **options: Value) -> Value:
    table = table_of(owner)
    return (table if dtype == NONE else table.cast(_dtype(m, dtype))).array() if table else _NOT_KNOWN


@native(f"{_CELL}.__array__")
def cell_number(m: Machine, cell: Value) -> Value:
    """In a row that also holds a text it is one of Python's numbers, so its dtype says nothing."""
    return array_of((), None)


@native_property(*members(_BOTH, "shape"))
def shape(m: Machine, owner: Object) -> Value:
    table = table_of(owner)
    return size_of(table.array().shape, "tuple") if table else _NOT_KNOWN


@native(*members(_BOTH, "__len__"))
def length(m: Machine, owner: Object) -> Value:
    return next(iter(content(shape(m, owner))), _NOT_KNOWN)


@native_property(f"{_FRAME}.columns")
def column_names(m: Machine, owner: Object) -> Value:
    table = table_of(owner)
    if not table or not table.width:
        return _NOT_KNOWN
    unnamed = Unknown("it is the name of a column")
    names = tuple(unnamed if name is None else Const(name) for name, _ in table.columns)
    return _index(m, names or (ItemRun((unnamed,), table.width),))


def _index(m: Machine, names: tuple[Value, ...]) -> Value:
    made = new_object(m, External(_INDEX))
    m.trail.write(made.attributes, CONTENT, Seq(names))
    return made


@native(f"{_INDEX}.__getitem__")
def some_names(m: Machine, owner: Object, index: Value) -> Value:
    if not isinstance(index, Int | Slice):
        return _NOT_KNOWN
    found = sequence_item(m, Seq(content(owner)), index)
    return _index(m, content(found)) if isinstance(index, Slice) else found


@native(*members(_INDEX, "tolist to_list"))
def listed_names(m: Machine, owner: Object) -> Value:
    return m.new_list(content(owner))


@native(*members(_BOTH, "__iter__"))
def iterate(m: Machine, owner: Object) -> Value:
    return iterator(m, m.items(column_names(m, owner)) if owner.is_a(_FRAME) else some_items(_NOT_KNOWN))


def _key(index: Value) -> Value:
    """The names in `df.columns[:-1]` are taken as a list of them is."""
    return Seq(content(index), "list") if isinstance(index, Object) and index.is_a(_INDEX) else index


@native(*members(_BOTH, "__getitem__"))
def item(m: Machine, owner: Object, index: Value) -> Value:
    table = table_of(owner)
    if table is None or (isinstance(index, Seq) and index.kind == "tuple"):
        return _NOT_KNOWN
    if table.rows and (table.width is None or index is MASK or isinstance(index, Slice)):
        is_counted = isinstance(index, Slice) and all(
            isinstance(end, Int) or end == NONE for end in (index.start, index.stop)
        )
        return wrapped(m, take_rows(table, index, is_counted))
    return wrapped(m, take_columns(table, _key(index), isinstance(index, Slice)))


@native(*members(_BOTH, "__setitem__"))
def set_item(m: Machine, owner: Object, index: Value, value: Value) -> Value:
    table = table_of(owner)
    if not table or not table.rows or not table.width:
        return _change(m, owner, None)
    names, kind = _names(m, _key(index)), _column_kind(value)
    if names and table.columns and None not in dict(table.columns):
        columns: dict[str | None, Kind] = dict(table.columns) | dict.fromkeys(names, kind)
        return _change(m, owner, Table.of(table.rows, tuple(columns.items())))
    is_wide = {kind, table.kind} <= {PARSED, FLOAT64, INT64}
    return _change(m, owner, Table(table.rows, symbol(None), (), PARSED if is_wide else None))


@native(*members(_FRAME, "__delitem__ pop"))
def pop(m: Machine, owner: Object, label: Value) -> Value:
    column = item(m, owner, label)
    _change(m, owner, _without(m, table_of(owner), label))
    return column


def _without(m: Machine, table: Table | None, labels: Value) -> Table | None:
    names = _names(m, _key(labels))
    if not table or not table.width:
        return None
    if names and all(table.position(Const(name)) is not None for name in names):
        kept: tuple[Column, ...] = tuple(column for column in table.columns if column[0] not in names)
        return Table.of(table.rows, kept) if kept else None
    return table.some_columns(unknown_size())


def _locator(by_position: bool) -> Callable[..., Value]:
    def locate(m: Machine, owner: Object) -> Value:
        made = new_object(m, External(_LOCATOR))
        made.attributes.update({"<of>": owner, "<by position>": Const(by_position)})
        return made

    return locate


@native(f"{_LOCATOR}.__getitem__")
def located(m: Machine, locator: Object, index: Value) -> Value:
    table, by_position = table_of(locator.attributes["<of>"]), locator.attributes["<by position>"] != FALSE
    rows, *columns = (
        index.items if isinstance(index, Seq) and index.items and is_fixed(index.items) else (index,)
    )
    if table and table.rows is None and not columns:
        return wrapped(m, take_columns(table, _key(rows), by_position))
    if table and not by_position and isinstance(rows, Int):
        return _NOT_KNOWN  # a label may stand for several rows
    for column in columns:
        table = table and take_columns(table, _key(column), by_position)
    return wrapped(m, table and take_rows(table, rows, by_position))


@native(f"{_LOCATOR}.__setitem__")
def set_located(m: Machine, locator: Object, index: Value, value: Value) -> Value:
    owner, table = locator.attributes["<of>"], table_of(locator.attributes["<of>"])
    return _change(
        m, owner, table.cast(None) if table and locator.attributes["<by position>"] != FALSE else None
    )


def _method(*names: str) -> Callable[[Callable[..., Table | None]], None]:
    """Registers a method that gives a table, or with `inplace` changes its own."""

    def register(compute: Callable[..., Table | None]) -> None:
        def model(
            m: Machine, owner: Object, /, *args: Value, inplace: Value = FALSE, **options: Value
        ) -> Value:
            table = table_of(owner)
            made = compute(m, table, args, options) if table and ANY_KEYWORDS not in options else None
            if inplace != FALSE or ANY_KEYWORDS in options:
                _change(m, owner, made if inplace == TRUE else None)
                return NONE if inplace == TRUE else _NOT_KNOWN
            return wrapped(m, made)

        NATIVES.update(dict.fromkeys(members(_BOTH, " ".join(names)), model))

    return register


def _is_along_rows(options: Keywords) -> bool:
    return options.get("axis", _ZERO) in (_ZERO, Const("index"))


@_method("copy", "sort_values", "sort_index", "ffill", "bfill", "interpolate", "abs", "round")
def same(m: Machine, table: Table, args: Items, options: Keywords) -> Table | None:
    return table if _is_along_rows(options) else None


@_method("fillna", "replace", "clip")
def refilled(m: Machine, table: Table, args: Items, options: Keywords) -> Table | None:
    return table.cast(PARSED if table.kind in (PARSED, FLOAT64, INT64) else None)


@_method("dropna", "drop_duplicates", "sample", "head", "tail", "query")
def some_rows(m: Machine, table: Table, args: Items, options: Keywords) -> Table | None:
    is_plain = table.rows and _is_along_rows(options) and not any(arg == Int(Dim(1)) for arg in args)
    return replace(table, rows=unknown_size()) if is_plain else None


@_method("reset_index")
def renumbered(m: Machine, table: Table, args: Items, options: Keywords) -> Table | None:
    return table if options.get("drop") == TRUE else None


@_method("astype")
def cast(m: Machine, table: Table, args: Items, options: Keywords) -> Table | None:
    return table.cast(_dtype(m, args[0] if args else options.get("dtype", NONE)))


@_method("drop")
def dropped(m: Machine, table: Table, args: Items, options: Keywords) -> Table | None:
    if options.keys() == {"columns"} and not args:
        return _without(m, table, options["columns"])
    if len(args) == 1 and options.keys() == {"axis"} and options["axis"] in (Int(Dim(1)), Const("columns")):
        return _without(m, table, args[0])
    return replace(table, rows=unknown_size()) if table.rows and len(args) == 1 and not options else None


@_method("mean", "std", "var", "median", "min", "max")
def statistic(m: Machine, table: Table, args: Items, options: Keywords) -> Table | None:
    is_plain = table.rows and not args and not options and table.kind in (PARSED, FLOAT64)
    return replace(table, rows=None).cast(table.kind) if is_plain else None


def _same_labels(table: Table, row: Table) -> bool:
    names = [name for name, _ in table.columns]
    return (
        row.width is None
        or row.width is table.width
        or (all(names) and names == [name for name, _ in row.columns] != [])
    )


def _arithmetic(m: Machine, owner: Object, other: Value) -> Value:
    """Aligning two tables may add rows and columns, unless one is a row with the other's labels."""
    table, row = table_of(owner), table_of(other)
    is_own_row = (
        table and row and row.rows is None and row.kind in (PARSED, FLOAT64) and _same_labels(table, row)
    )
    if not table or not (is_own_row or isinstance(other, Int | Const | Scalar | Ratio)):
        return _NOT_KNOWN
    return wrapped(
        m, table.cast(FLOAT64 if table.kind is FLOAT64 else PARSED if table.kind in (PARSED, INT64) else None)
    )


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    NATIVES.update(dict.fromkeys(members(_BOTH, f"__{_name}__ __r{_name}__"), _arithmetic))
PROPERTIES.update(dict.fromkeys(members(_BOTH, "values"), to_numpy))
PROPERTIES.update(dict.fromkeys(members(_BOTH, "iloc"), _locator(True)))
PROPERTIES.update(dict.fromkeys(members(_BOTH, "loc"), _locator(False)))
gives(_NOT_KNOWN, *members(_INDEX, "__getattr__ __array__"))
