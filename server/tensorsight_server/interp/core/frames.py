"""The calls of an analysis, and the log of what they saw."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...dims import Dim, SizeOrigin
from ...values import Rest, Value
from .containers import Items, Keywords, List
from .objects import Class, Function, Object, Scope
from .path import Exit, Root
from .results import Report
from .sites import CallSite


class Frame:
    """One call of a function, or one run of a file's top level."""

    current_site: CallSite  # of the op or call that is running in it

    def __init__(self, scope: Scope, root: Root, mark: int, caller: "Frame | None" = None) -> None:
        self.scope = scope
        self.root = root
        self.caller = caller
        self.discarded: ast.AST | None = None  # the call that is running as a statement of its own
        self.doubt = 0  # the path's, when the call began
        self.original: Frame | None = None  # the call in which this one explores a branch not taken
        self.function: Function | None = None
        self.site: CallSite | None = None
        self.arguments: Keywords = {}
        self.owner: object = self  # of the names given here; for a method, its instance
        self.values: list[tuple[ast.AST, Value]] | None = None  # of its expressions, in the analysed file
        self.aliases: list[Dim] = []  # names that were read from a tensor's shape
        self.variadics: dict[str, Rest] = {}  # the `*batch` of annotations
        self.ranks: dict[str, Value] = {}  # the tensor whose number of axes a variable holds
        self.exit = Exit(mark)
        self.results: list[Value] = []
        self.loops: list[tuple[Exit, Exit]] = []  # where `break` and `continue` lead
        self.summaries = 0  # how many of those loops are being summarised
        self.looping_since = 0  # the step at which the outermost of them began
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


@dataclass(slots=True, eq=False)
class LayerCall:
    """How a built-in layer was built: where, from which arguments, and what the variables held then."""

    site: CallSite
    frame: Frame
    arguments: dict[int | str, Value]
    variables: Keywords
    has_fitted: bool = False  # some input has had the size that it expects


@dataclass(slots=True)
class Lineage:
    """What made a tensor, as far as some warning cares."""

    kind: str
    origin: SizeOrigin
    history: object  # the tensor's; holding it keeps its id taken


@dataclass(slots=True)
class AnalysisLog:
    """What an analysis has seen so far. Unlike variables, it is not taken back with a branch."""

    frames: list[Frame] = field(default_factory=list)  # the calls of the analysed file's own code
    stages: list[tuple[ast.AST, Frame, Value]] = field(default_factory=list)  # outputs within a Sequential
    reports: list[Report] = field(default_factory=list)
    awaited: list[Report] = field(default_factory=list)  # those from behind a guard that waits
    built: dict[Object, LayerCall] = field(default_factory=dict)  # the layers that a fix could resize
    lineages: dict[int, Lineage] = field(default_factory=dict)  # by the id of a tensor's history
    unexplored: list[range] = field(default_factory=list)  # lines of the focus in branches that were left out
    entered: dict[ast.AST, None] = field(default_factory=dict)  # first statements of the branches that ran
    defined: dict[ast.AST, tuple[Function | Class, Root]] = field(default_factory=dict)  # by definition
    instances: dict[ast.AST, tuple[Object, Root]] = field(default_factory=dict)  # the first of each class
    constructions: dict[object, tuple[Items, Keywords]] = field(default_factory=dict)  # the first of each
    calls: set[object] = field(default_factory=set)  # the input sizes that each script has given each model
    loop_steps: dict[ast.AST, int] = field(default_factory=dict)  # of each loop, over all its runs
    last_read: dict[int, int] = field(default_factory=dict)  # the step of each list's, by its store's id

    def retract(self, kept: int) -> None:
        """Takes back the awaited reports, except for the first few."""
        if dropped := set(map(id, self.awaited[kept:])):
            self.reports[:] = [report for report in self.reports if id(report) not in dropped]
            del self.awaited[kept:]

    def checkpoint(self) -> Callable[[], None]:
        """Returns a function that forgets the shapes seen from now on, so that a call can be run again."""
        frames, stages, entered = len(self.frames), len(self.stages), len(self.entered)

        def rewind() -> None:
            del self.frames[frames:], self.stages[stages:]
            while len(self.entered) > entered:
                self.entered.popitem()

        return rewind
