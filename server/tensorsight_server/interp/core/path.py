"""The state of the path that the interpreter is on, which says whether a failure here is certain.

A path is one way through the code from an entry point. Only a failure on a path that is sure to be taken
may be reported, so whatever casts doubt on that goes through the context managers of `PathState`.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from ...dims import Dim, Symbol
from ...rules.core.records import TorchModes
from ...values import Facts
from .trail import Changes, Store, Trail

_CERTAIN = nullcontext()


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
    """One entry point (a script, or a class or function run without a caller) and what it has learnt."""

    evidence: Evidence
    facts: Facts = field(default_factory=Facts)
    guess: str | None = None  # what was guessed of the inputs
    assumed: bool = False  # set once a path was chosen without proof, after which nothing is reported
    settings: dict[Symbol, int | None] = field(default_factory=dict)  # constructors' sizes, with defaults
    symbols: dict[object, Dim] = field(default_factory=dict)  # by name, or by the formula that they replace
    tested: dict[object, Dim] = field(default_factory=dict)  # what each operand of a loop's guards first was
    last_counts: dict[object, Dim] = field(default_factory=dict)  # at which a guard ends a loop, by names
    world: Store = field(default_factory=dict)  # what the code has changed outside itself, such as files
    multiples: set[object] = field(default_factory=set)  # (size, divisor) that an assertion says divide
    is_foreign: bool = False  # a script or a model in another file than the analysed one
    takes_defaults: bool = False  # for some flag or option that a real caller may set otherwise

    def variant(self, evidence: Evidence) -> "Root":
        """One that starts from what this one knows, and teaches it nothing."""
        return replace(self, evidence=evidence, facts=Facts(dict(self.facts.axes), dict(self.facts.sizes)))


class Exit:
    """A place where paths meet: the end of a function, of a loop or of one iteration."""

    __slots__ = ("earlier", "excused", "jumps", "mark", "paths")

    def __init__(self, mark: int) -> None:
        self.mark = mark
        self.paths: list[Changes] = []
        self.jumps = 0  # of those paths, the ones after which the code that follows may never run
        self.earlier = 0  # of those jumps, the ones from earlier iterations of its loop
        self.excused = 0  # the same, once this iteration has waited for a count


@dataclass(slots=True)
class PathState:
    """What holds on the present path. `Machine.diverted` swaps the whole of it for code that is run aside."""

    root: Root
    trail: Trail = field(default_factory=Trail)
    modes: TorchModes = field(default_factory=TorchModes)
    is_isolated: bool = False  # what it computes is kept for later analyses, so nothing is recorded
    pending: Exit | None = None  # the exit that the present state is on its way to
    should_restart: Callable[[], bool] | None = None  # whether the entry point now knows its inputs' ranks
    turns: float = 1  # how often, at most, the loops around this code run it
    is_summarising: bool = False  # one iteration stands for many
    relied_on: int = 0  # of the doubts about later iterations, those that a guard's waiting has lifted
    _doubt: int = 0
    _later: int = 0
    _awaited: int = 0
    _branches: int = 0
    _handlers: int = 0
    _risks: int = 0

    @property
    def doubt(self) -> int:
        """How many reasons there are why this code may not run, or its errors may be caught."""
        return self._doubt

    @property
    def is_sure(self) -> bool:
        """Whether no doubt remains, other than of when this code will run."""
        return self._doubt == self._awaited + min(self._later, self.relied_on)

    @property
    def is_undecided(self) -> bool:
        """Whether this is one side of a choice that may never be made."""
        return self._branches > self._awaited

    @property
    def trying(self) -> bool:
        """Whether a failing op leads to a handler."""
        return self._handlers > 0

    @property
    def survives_raise(self) -> bool:
        """Whether a `raise` ends only this path, and not the program."""
        return self._handlers + self._branches > 0

    @property
    def risks(self) -> int:
        """How many steps so far might have raised. If a `try` block adds none, its handlers are dead."""
        return self._risks

    def may_raise(self) -> None:
        """Note a step that might raise for all that is known of it."""
        self._risks += 1

    def aside(self, root: Root) -> "PathState":
        """A path that starts from this one's variables, is never certain, and has no handler around it."""
        return PathState(root, self.trail, replace(self.modes), self.is_isolated, _doubt=1)

    def uncertain(self, applies: object = True) -> AbstractContextManager[None]:
        """For code that may not run, or whose errors may be caught. Nothing in it is reported."""
        return self._doubted() if applies else _CERTAIN

    def branch(self, is_awaited: bool = False) -> AbstractContextManager[None]:
        """For one side of an undecided choice: it is uncertain, and the other side outlives its `raise`.

        A side that `is_awaited` will be taken sooner or later, so its failures count.
        """
        return self._doubted(branches=1, awaited=is_awaited)

    def later(self, applies: bool) -> AbstractContextManager[None]:
        """For iterations that follow one that ran. They are uncertain, unless the code waits for them."""
        return self._doubted(later=1) if applies else _CERTAIN

    def rely_on_later(self) -> None:
        self.relied_on = self._later

    @contextmanager
    def looping(self, turns: float, is_summarising: bool = False) -> Iterator[None]:
        """For the body of a loop that runs it at most so many times."""
        before = self.turns, self.is_summarising
        self.turns, self.is_summarising = self.turns * max(turns, 1), self.is_summarising or is_summarising
        try:
            yield
        finally:
            self.turns, self.is_summarising = before

    def guarded(self) -> AbstractContextManager[None]:
        """For the body of a `try`: it is uncertain, and an op that fails in it raises `Raised`."""
        return self._doubted(handlers=1)

    @contextmanager
    def _doubted(
        self, branches: int = 0, handlers: int = 0, later: int = 0, awaited: int = 0
    ) -> Iterator[None]:
        self._doubt += 1
        self._later += later
        self._awaited += awaited
        self._branches += branches
        self._handlers += handlers
        try:
            yield
        finally:
            self._doubt -= 1
            self._later -= later
            self._awaited -= awaited
            self._branches -= branches
            self._handlers -= handlers

    @contextmanager
    def with_modes(self, **changes: Any) -> Iterator[None]:
        """Set some of torch's modes for a block. Changes that the block makes to the others stay."""
        before = {name: getattr(self.modes, name) for name in changes}
        self.set_modes(**changes)
        try:
            yield
        finally:
            self.set_modes(**before)

    def set_modes(self, **changes: Any) -> None:
        self.modes = replace(self.modes, **changes)
