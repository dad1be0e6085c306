"""What is known of a pandas DataFrame or Series: its rows, its columns and their dtypes."""

from dataclasses import dataclass, replace

from ....dims import Dim, unknown_size
from ....rules.core.promotion import FLOAT64, INT64
from ....rules.ops.indexing import slice_length
from ....values import BOOL, NONE, DType, Int, Seq, Slice, Tensor, Value
from ...checks.parsed import PARSED, is_parsed
from ...core.constants import TEXT, NotConstant, plain, text_of
from ...core.containers import List
from ...core.joining import count_items, is_fixed, typical_item
from ...core.objects import MASK
from .arrays import array_of

Kind = DType | str | None  # a column's dtype, or PARSED, or None if nothing is known
Column = tuple[str | None, Kind]  # a name that is None is not known, or is not a text


@dataclass(slots=True, frozen=True)
class Table(Value):
    """`rows` is None for one row, and `width` for one column: those are Series.

    `columns` is empty if they are not known one by one. Then `kind` holds for all of them.
    """

    rows: Dim | None
    width: Dim | None
    columns: tuple[Column, ...] = ()
    kind: Kind = None

    @staticmethod
    def of(rows: Dim | None, columns: tuple[Column, ...]) -> "Table":
        return Table(rows, Dim(len(columns)), columns, common_kind([kind for _, kind in columns]))

    def array(self) -> Tensor:
        sizes = tuple(size for size in (self.rows, self.width) if size is not None)
        made = array_of(sizes, self.kind if isinstance(self.kind, DType) else None)
        made.history = PARSED if self.kind is PARSED else None
        return made

    def cast(self, kind: Kind) -> "Table":
        return replace(self, columns=tuple((name, kind) for name, _ in self.columns), kind=kind)

    def some_columns(self, count: Dim | None) -> "Table":
        """Which of them is not known."""
        kinds = {kind for _, kind in self.columns} or {self.kind}
        return Table(
            self.rows, count, (), kinds.pop() if len(kinds) == 1 else common_kind([*kinds, PARSED], False)
        )

    def position(self, label: Value) -> int | None:
        names = [name for name, _ in self.columns]
        return names.index(text) if (text := text_of(label)) and names.count(text) == 1 else None


def common_kind(kinds: list[Kind], has_all: bool = True) -> Kind:
    """The dtype of these columns as one array; or of some of them, unless it `has_all`."""
    if len(set(kinds)) == 1:
        return kinds[0]
    if not set(kinds) <= {PARSED, FLOAT64, INT64}:
        return None
    return FLOAT64 if has_all and FLOAT64 in kinds else PARSED


def kind_of(array: Tensor) -> Kind:
    return PARSED if is_parsed(array) else array.dtype


def as_table(array: Tensor) -> Table | None:
    dims = array.dims
    if array.kind != "array" or array.guessed or not dims or len(dims) > 2:
        return None
    return Table(dims[0], dims[1] if dims[1:] else None, (), kind_of(array))


def take_rows(table: Table, index: Value, by_position: bool) -> Table | None:
    """None if it is not known whether one row is meant or several."""
    if table.rows is None:
        return None
    if isinstance(index, Slice):
        is_whole = index == Slice(NONE, NONE, NONE)
        count = slice_length(table.rows, index) if by_position else unknown_size()
        return table if is_whole else replace(table, rows=count)
    if isinstance(index, Int) or (isinstance(index, Tensor) and not index.shape):
        return replace(table, rows=None).cast(table.kind)
    is_several = (
        index is MASK
        or index == BOOL
        or isinstance(index, List)
        or (isinstance(index, Tensor) and index.rank == 1)
    )
    return replace(table, rows=unknown_size()) if is_several else None


def take_columns(table: Table, index: Value, by_position: bool) -> Table | None:
    """None if it is not known whether one column is meant or several."""
    columns = table.columns

    def position(key: Value) -> int | None:
        at = key.dim.value if by_position and isinstance(key, Int) else table.position(key)
        return at if at is not None and -len(columns) <= at < len(columns) else None

    if table.width is None:
        return None
    if isinstance(index, Slice):
        try:
            cut = slice(plain(index.start), plain(index.stop), plain(index.step))
            if cut == slice(None) or (by_position and columns):
                return (
                    Table.of(table.rows, columns[cut])
                    if columns[cut]
                    else table.some_columns(slice_length(table.width, index))
                )
        except (NotConstant, TypeError, ValueError):
            pass
        return table.some_columns(slice_length(table.width, index) if by_position else unknown_size())
    if isinstance(index, List | Seq):
        places = [position(key) for key in index.items] if is_fixed(index.items) else [None]
        if places and None not in places:
            return Table.of(table.rows, tuple(columns[at] for at in places if at is not None))
        typical = typical_item(index.items)
        are_keys = isinstance(typical, Int) or typical == TEXT or text_of(typical)
        return table.some_columns(count_items(index.items) if are_keys else unknown_size())
    if isinstance(index, Int) or index == TEXT or text_of(index) is not None:
        at = position(index)
        return table.some_columns(None) if at is None else Table(table.rows, None, (), columns[at][1])
    return None
