"""The state of one analysis, and the hooks through which the parts of the interpreter call each other.

`Interpreter` fills the hooks in. Every other module depends on this class alone, which keeps imports one-way.
"""

import ast
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, cast

from ...dims import Dim, Symbol
from ...rules.core.records import CALLEE, Key, OpSite, TorchModes
from ...syntax.source import Positioned
from ...syntax.spans import FileSpan
from ...values import Facts, Int, Repeated, Rest, Seq, Slice, Tensor, Unknown, Value, substitute
from .aliasing import Aliasing
from .budget import StepBudget
from .joining import snapshot
from .module_cache import ModuleCache
from .objects import CONTENT, Class, Dict, Entries, Function, Items, Keywords, List, Module, Object, Scope
from .results import Report
from .trail import Changes, Store, Trail

NOWHERE = ast.Pass(lineno=1, col_offset=0)  # the call of an entry point
_WITH_SIZES = frozenset([Tensor, Int, Seq, Repeated, Slice])


class Raised(Exception):
    """The analysed code raises on this path. `kind` is the exception's name, if it is a built-in one."""

    def __init__(self, kind: str = "") -> None:
        self.kind = kind


class Evidence(IntEnum):
    """Where a call's arguments come from, best first."""

    SCRIPT = 0
    RUN = 1  # seen in a real run
    MODEL = 2  # from a class built with symbols for sizes
    WHAT_IF = 3  # a branch that these arguments do not take
    FUNCTION = 4  # from a function that nothing calls


@dataclass(slots=True, eq=False)
class Root:
    """One entry point: a script, or a class or function that is run without a caller."""

    evidence: Evidence
    facts: Facts = field(default_factory=Facts)
    guess: str | None = None  # what was guessed of the inputs
    assumed: bool = False  # set once a path was chosen without proof, after which nothing is reported
    settings: dict[Symbol, int | None] = field(default_factory=dict)  # constructors' sizes, with defaults
    symbols: dict[object, Dim] = field(default_factory=dict)  # by name, or by the formula that they replace
    takes_defaults: bool = False  # for some flag or option that a real caller may set otherwise

    def variant(self, evidence: Evidence) -> "Root":
        """One that starts from what this one knows, and teaches it nothing."""
        return replace(self, evidence=evidence, facts=Facts(dict(self.facts.axes), dict(self.facts.sizes)))


class Focus(NamedTuple):
    """The one function that an analysis is asked about, or one line outside any."""

    lines: range
    name: str
    line: int = 0


class Exit:
    """A place where paths meet: the end of a function, of a loop or of one iteration."""

    __slots__ = ("mark", "paths")

    def __init__(self, mark: int) -> None:
        self.mark = mark
        self.paths: list[Changes] = []


class CallSite(OpSite):
    """`operands` are the argument expressions by position, as far as that is certain."""

    __slots__ = ("_owner", "callee", "module", "node", "operands")

    def __init__(
        self,
        module: Module,
        node: ast.AST,
        modes: TorchModes,
        operands: Sequence[ast.expr | None] = (),
        owner: object = None,
    ) -> None:
        self.modes = modes
        self.module = module
        self.node = node
        self.operands = operands
        self._owner = owner
        self.callee: ast.AST | None = None

    @property
    def location(self) -> FileSpan | None:  # type: ignore[override]
        """Few sites are ever asked."""
        return None if self.node is NOWHERE else locate(self.module, self.node)

    @property
    def owner(self) -> object:
        return self._owner

    def with_operands(self, operands: Sequence[ast.expr | None], callee: ast.AST | None = None) -> "CallSite":
        site = CallSite(self.module, self.node, self.modes, operands, self._owner)
        site.callee = callee
        return site

    def text(self, key: Key) -> str | None:
        location = self.locate(key)
        return self.module.parsed.source.excerpt(location.span) if location and self.module.parsed else None

    def item_text(self, key: Key, index: int) -> str | None:
        node = self.operands[key] if isinstance(key, int) and key < len(self.operands) else None
        if isinstance(node, ast.List | ast.Tuple) and ast.Starred not in map(type, node.elts):
            return self.with_operands(node.elts).text(index)
        return None

    def locate(self, key: Key) -> FileSpan | None:
        node: ast.AST | None = None
        if key == CALLEE:
            node = self.callee
        elif isinstance(key, int):
            node = self.operands[key] if key < len(self.operands) else None
        elif isinstance(self.node, ast.Call) and self.callee is self.node.func:
            node = next((keyword.value for keyword in self.node.keywords if keyword.arg == key), None)
        return locate(self.module, node) if node else None


def locate(module: Module, node: ast.AST) -> FileSpan:
    location = module.locations.get(node)
    if location is None:
        assert module.parsed
        span = module.parsed.source.span(cast(Positioned, node))
        location = module.locations[node] = FileSpan(module.path, span)
    return location


class Frame:
    """One call. `log` has what each expression was, and is kept only for the analysed file."""

    __slots__ = (
        "aliases", "arguments", "caller", "doubt", "exit", "function", "log", "loops", "original", "owner",
        "ranks", "results", "root", "runs", "scope", "site", "yielded",
    )  # fmt: skip

    def __init__(self, scope: Scope, root: Root, mark: int, caller: "Frame | None" = None) -> None:
        self.scope = scope
        self.root = root
        self.caller = caller
        self.doubt = 0  # the machine's, when the call began
        self.original: Frame | None = None  # the call in which this one explores a branch not taken
        self.function: Function | None = None
        self.site: CallSite | None = None
        self.arguments: Keywords = {}
        self.owner: object = self  # of the names given here; for a method, its instance
        self.log: list[tuple[ast.AST, Value]] | None = None
        self.aliases: list[Dim] = []  # names that were read from a tensor's shape
        self.runs: dict[str, Rest] = {}  # the `*batch` of annotations
        self.ranks: dict[str, Value] = {}  # the tensor whose number of axes a variable holds
        self.exit = Exit(mark)
        self.results: list[Value] = []
        self.loops: list[tuple[Exit, Exit]] = []  # where `break` and `continue` lead
        self.yielded: List | None = None

    @property
    def receiver(self) -> Value | None:
        """The first argument, which is `self` in a method."""
        return next(iter(self.arguments.values()), None)

    def stack(self) -> "Iterator[Frame]":
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller


class Machine(ABC):
    frame: Frame
    site: CallSite
    only_reports = False  # no shapes are shown, so nothing is assumed for their sake
    takes_gpu = False  # follow only the paths of a machine with CUDA

    def __init__(
        self, imports: ModuleCache, module: Module, budget: StepBudget, focus: Focus | None, strict: bool
    ) -> None:
        self.imports = imports
        self.module = module  # the analysed file, run as a script
        assert module.parsed
        self.path, self.parsed = module.path, module.parsed
        self.budget = budget
        self.focus = focus
        self.strict = strict
        self.trail = self.main_trail = Trail()
        self.modes = TorchModes()
        self.root = Root(Evidence.SCRIPT)
        self.depth = 0
        self.running: Counter[ast.AST] = Counter()  # the functions on the stack
        self.doubt = 0  # above 0 in code that may not run, or whose errors may be caught
        self.catching = 0  # above 0 where a raise ends a path rather than the program
        self.trying = 0  # above 0 where a failing op leads to a handler
        self.unsure = 0  # counts the steps that might raise for all we know
        self.layers_built = 0
        self.last_read: dict[int, int] = {}  # the step at which each list's items were, by its store's id
        self.awaited: Callable[[], bool] | None = None  # says when the entry point should start again
        self.discarded: ast.AST | None = None  # the call that is running as a statement of its own
        self.pending: Exit | None = None  # the exit that the present state is on its way to
        self.successors: Store = {}  # by id: what a tensor became through changes in place
        self.superseded: list[Tensor] = []  # keeps those ids taken
        self.frames: list[Frame] = []
        self.stages: list[tuple[ast.AST, Frame, Value]] = []
        self.reports: list[Report] = []
        self.memory = Aliasing()
        self.fitted: set[FileSpan | None] = set()  # each `in_features` that some input has matched
        self.unexplored: list[range] = []  # lines of the focus that a branch not taken would have covered
        self.entered: dict[ast.AST, None] = {}  # first statements of the branches that have run, in order
        self.defined: dict[ast.AST, tuple[Function | Class, Root]] = {}  # what each definition first made
        self.idle = imports.idle_calls(module.path)
        self.instances: dict[ast.AST, tuple[Object, Root]] = {}  # the first one built, by class
        self.borrowed: list[tuple[Store, str]] = []  # keys added to what outlives the analysis
        self.evaluating: set[tuple[Scope, str, int]] = set()

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def run_block(self, body: Sequence[ast.stmt]) -> bool:
        """Whether some path reaches the end."""

    @abstractmethod
    def call(
        self, callee: Value, args: Items = (), kwargs: Keywords | None = None, site: CallSite | None = None
    ) -> Value:
        """Give `site` only if its operands are these arguments."""

    @abstractmethod
    def find_attribute(self, value: Value, name: str) -> Value | None:
        """None if the attribute is certain to be missing."""

    @abstractmethod
    def items(self, value: Value) -> Items:
        """What iterating over the value gives."""

    def owns(self, module: Module) -> bool:
        """Whether it is the analysed file, as a script or as an import."""
        return module.parsed is self.parsed

    def quote(self, node: Positioned) -> str:
        """The text of a node in the code that is running."""
        parsed = self.frame.scope.module.parsed
        assert parsed
        return f"`{parsed.text_of(node)}`"

    def at(self, node: ast.AST, operands: Sequence[ast.expr | None] = ()) -> CallSite:
        self.site = CallSite(self.frame.scope.module, node, self.modes, operands, self.frame.owner)
        return self.site

    def record(self, node: ast.AST, value: Value) -> None:
        if self.frame.log is not None:
            self.frame.log.append((node, value if type(value) is Tensor else snapshot(value)))

    def attribute(self, value: Value, name: str) -> Value:
        found = self.find_attribute(value, name)
        if found is None and self.trying:
            raise Raised("AttributeError")
        return found or Unknown(f"`{name}` is not set")

    def call_method(self, owner: Value, name: str, *args: Value) -> Value:
        return self.call(self.attribute(owner, name), args)

    def current(self, value: Value) -> Value:
        """A stored value, with what has been learnt or changed in place since."""
        if type(value) not in _WITH_SIZES:
            return value
        if self.successors and type(value) is Tensor:
            while id(value) in self.successors and self.successors[id(value)] is not value:
                value = self.successors[id(value)]
        return substitute(value, self.root.facts)

    def supersede(self, tensor: Tensor, successor: Value) -> None:
        """Every variable that holds `tensor` holds `successor` from now on."""
        self.superseded.append(tensor)
        self.successors.setdefault(id(tensor), tensor)  # what it is on a path without the change
        self.trail.write(self.successors, id(tensor), successor)

    def note_read(self, value: Value) -> None:
        if type(value) is List:
            self.last_read[id(value.attributes)] = self.budget.steps

    def new_list(self, items: Items, kind: str = "list") -> List:
        made = List("set" if kind == "set" else "iterator" if kind == "iterator" else "list")
        self.set_items(made, items)
        return made

    def set_items(self, container: List | Object, items: Items) -> None:
        self.trail.write(container.attributes, CONTENT, Seq(items, "list"))

    def new_dict(self, entries: Entries) -> Dict:
        made = Dict()
        self.trail.write(made.attributes, CONTENT, entries)
        return made

    def is_certain(self) -> bool:
        """Whether the code that is running now is sure to, on inputs that are no guess."""
        if self.doubt or self.root.guess or self.root.assumed or self.root.evidence is Evidence.RUN:
            return False
        return not any(
            frame.exit.paths or any(leave.paths or skip.paths for leave, skip in frame.loops)
            for frame in self.frame.stack()
        )
