"""Python's own objects as abstract values: functions, classes, modules and instances.

Whatever can change lives in a store, and is written only through the trail.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ...dims import Dim
from ...syntax.outline import FunctionNode
from ...syntax.parse import Parsed
from ...syntax.spans import FileSpan
from ...values import Unknown, Value
from .containers import Keywords
from .trail import Store

LAYER = "<layer>"  # the `TorchLayer` inside an instance of a built-in layer class or of a subclass
OPAQUE = "<opaque>"  # present if code that we cannot see may have set attributes
BUILT = "<built>"  # present in every torch module, unless the branch that built it was taken back
BUFFERS = "<buffers>"  # the names of a module's buffers, as a tuple of texts
LISTED = "<listed>"  # present if `vars` may take the known attributes of an OPAQUE object for all
ONE_OF_MANY = "<one of many>"  # present in an object that stands for each in a list of unknown length
PATH_TEXT = "<path>"  # the text of a `pathlib.Path`
FIELDS = "<fields>"  # present if a missing attribute stands for a size of that name, as in an unseen config


class Scope:
    """Variables. A scope with `bindings` evaluates a name's statements when the name is first read."""

    __slots__ = ("before", "bindings", "closure", "declared", "module", "owner", "parent", "variables")

    def __init__(self, module: "Module", parent: "Scope | None") -> None:
        self.variables: Store = {}
        self.module = module
        self.parent = parent
        self.closure = self  # what a function defined here can see; never a class body
        self.owner: Class | None = parent.owner if parent else None  # the class that `super()` starts from
        self.bindings: dict[str, list[ast.stmt]] | None = None
        self.before = 0  # while a binding is evaluated, its line: later rebindings have not happened yet
        self.declared: dict[str, Scope] | None = None  # by `global` and `nonlocal`


class Module(Value):
    """A source file, or the folder of a namespace package."""

    __slots__ = ("imported", "locations", "package", "parsed", "path", "registrations", "scope", "stamp")

    def __init__(self, path: Path, parsed: Parsed | None, package: str, stamp: object) -> None:
        self.path = path
        self.parsed = parsed
        self.package = package  # the top package that it belongs to, or ""
        self.stamp = stamp
        self.scope = Scope(self, None)
        self.imported: set[Module] = set()
        self.locations: dict[ast.AST, FileSpan] = {}
        self.registrations: dict[str, Path | None] = {}  # the file that registers each name here


@dataclass(slots=True, eq=False)
class Deferred(Value):
    """An import or a definition that is evaluated when its name is read. Only scopes hold these."""

    statement: ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef
    alias: ast.alias | None
    scope: Scope
    value: Value | None = None


@dataclass(slots=True, unsafe_hash=True)
class External(Value):
    """A name in a library whose source is not read: a built-in, `math.ceil`, `torch.nn.Linear`."""

    name: str


@dataclass(slots=True, eq=False)
class Function(Value):
    node: FunctionNode
    scope: Scope  # where it was defined
    defaults: dict[ast.expr, Value] = field(default_factory=dict)
    attributes: Store = field(default_factory=dict)
    hides_modes: bool = False  # a decorator that was not followed may switch gradients off, or autocast on
    hides_errors: bool = False  # a decorator expects them, or has no source and may catch them
    repacks_output: bool = False  # one of transformers' decorators does, and was not followed
    fruitless: dict[object, Value] = field(default_factory=dict)  # by the arguments that gave an unknown

    @property
    def name(self) -> str:
        return "<lambda>" if isinstance(self.node, ast.Lambda) else self.node.name


@dataclass(slots=True, eq=False)
class Native(Value):
    """A callable that a model of a library made, such as a `partial`. It is given the machine first."""

    function: Callable[..., Value]
    wrapped: Value | None = None  # if it stands in for a function, which makes it a method in a class
    attributes: Keywords = field(default_factory=dict)


@dataclass(slots=True, unsafe_hash=True)
class Bound(Value):
    function: Value
    receiver: Value


@dataclass(slots=True, eq=False)
class Descriptor(Value):
    kind: Literal["property", "staticmethod", "classmethod"]
    function: Value
    setter: Value | None = None


@dataclass(slots=True, eq=False)
class Class(Value):
    name: str
    scope: Scope
    node: ast.ClassDef | None
    ancestors: "tuple[Class | External, ...]" = ()  # in lookup order, starting with itself
    record: Literal["", "dataclass", "tuple"] = ""
    tuple_fields: tuple[str, ...] = ()  # of a class made by `namedtuple`
    hooks: dict[str, Value | None] = field(default_factory=dict)  # `__getattr__` and the like, once looked up
    made_up: tuple[Value, Any] | None = None  # an instance, and the entry point that built it
    blank: Store | None = None  # the attributes of an instance that was given nothing, if all are constants
    unhooked: dict[tuple[str, str], str] = field(default_factory=dict)  # what a hook turns a name into

    def is_a(self, name: str) -> bool:
        return name in [ancestor.name for ancestor in self.ancestors if type(ancestor) is External]


UNKNOWN_BASE = External("<unknown>")


@dataclass(slots=True, eq=False)
class Object(Value):
    """An instance. A subclass of `list`, `dict` or a torch container keeps its items under CONTENT."""

    cls: Class | External
    ancestors: tuple[Class | External, ...]
    attributes: Store = field(default_factory=dict)
    made_at: tuple[Module, ast.AST] | None = None
    names: list[Dim] = field(default_factory=list)  # the sizes that its constructor named
    untaken: list[tuple[Scope, list[ast.stmt]]] = field(
        default_factory=list
    )  # its constructor's other branches
    _kinds: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self._kinds = [ancestor.name for ancestor in self.ancestors if type(ancestor) is External]

    def is_a(self, name: str) -> bool:
        return name in self._kinds

    @property
    def class_name(self) -> str:
        return self.cls.name.rpartition(".")[2]


@dataclass(slots=True, eq=False)
class Super(Value):
    receiver: Value
    ancestors: tuple[Class | External, ...]


@dataclass(slots=True, unsafe_hash=True)
class Either(Value):
    """One of a few values that have no join, such as a layer or None."""

    options: tuple[Value, ...]


@dataclass(slots=True, unsafe_hash=True)
class Ratio(Value):
    """A float that is a quotient of sizes, so that `int(dim / heads)` is a size again."""

    numerator: Dim
    denominator: Dim


@dataclass(slots=True, unsafe_hash=True)
class Assumed(Value):
    """A truth value that holds for a constructor's default sizes, or for sizes that were guessed."""

    answer: bool


@dataclass(slots=True, eq=False)
class Context(Value):
    """A context manager that sets some of torch's modes. It is also a decorator."""

    modes: dict[str, object] = field(default_factory=dict)
    catches: bool = False


MODULE = "torch.nn.Module"
ARRAY_LIKE = "<array-like>"  # a base of pandas' classes: they have `__array__`, and compare item by item
UNSUPPORTED = Unknown("it comes from Python that is not followed")
# What is stored on it may replace a layer, and it is not known which.
PART_OF_MODULE = Unknown("it is some part of a module")
MASK = Unknown("it is a comparison of a table's items")
