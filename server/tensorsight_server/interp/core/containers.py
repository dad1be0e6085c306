"""Lists, dicts and ranges as abstract values. What they hold lives in a store, written through the trail."""

from dataclasses import dataclass, field
from typing import Literal

from ...dims import Dim
from ...values import Seq, Unknown, Value
from .trail import Store

CONTENT = "<content>"  # the key under which a container keeps what it holds
FACTORY = "<factory>"  # of a defaultdict
REGISTRY = "<registry>"  # the module in which a global dict starts out empty, for imports to fill
VIEW_OF = "<view of>"  # the object whose `__dict__` a dict is

Items = tuple[Value, ...]  # may hold `ItemRun` and `Rest`, which stand for any number of items
Keywords = dict[str, Value]
ANY_KEYWORDS = "**"  # among keyword arguments: there may be more than those listed


@dataclass(slots=True, eq=False)
class List(Value):
    """A list, a set, or an iterator that has been run to its end. CONTENT is a `Seq`."""

    kind: Literal["list", "set", "iterator"]
    attributes: Store = field(default_factory=dict)

    @property
    def items(self) -> Items:
        content: Seq | None = self.attributes.get(CONTENT)
        return content.items if content else ()


@dataclass(slots=True, eq=False)
class Entries(Value):
    """What a dict holds. `others` is the value of any further key, if there may be one. Never changed."""

    known: dict[Value, Value]
    others: Value | None = None


NO_ENTRIES = Entries({})
MAYBE_MISSING = Unknown("it is given on only some branches")  # under a key that may not be there


@dataclass(slots=True, eq=False)
class Dict(Value):
    attributes: Store = field(default_factory=dict)

    @property
    def entries(self) -> Entries:
        entries: Entries = self.attributes.get(CONTENT, NO_ENTRIES)
        return entries


@dataclass(slots=True, unsafe_hash=True)
class ItemRun(Value):
    """Within a sequence: these items, `count` times over. `index` counts the repeats, where items use it."""

    items: Items
    count: Dim
    index: Dim | None = None


@dataclass(slots=True, unsafe_hash=True)
class Range(Value):
    start: Dim
    stop: Dim
    step: int
