"""The budget of an analysis, and the limits on the work and on the values that it may build.

Work is counted in steps (statements and calls), never in time, so a result does not depend on the load.
A limit that concerns a single module, such as the length of a label, stands in that module.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf

TOTAL_STEPS = 150_000  # one analysis, plus STEPS_PER_LINE of the file
STEPS_PER_LINE = 20
SCRIPT_STEPS = 80_000  # one file's top-level code
REPEATING_STEPS = 8_000  # of another file's script, since it last gave a model inputs of new sizes
MODEL_STEPS = 30_000  # one module class that nothing builds, or that a run has seen
FUNCTION_STEPS = 6_000  # one function or method that nothing calls
BUILDER_STEPS = 3_000  # of a function that is run only to see what it gives a constructor
MAX_RESTARTS = 2  # of a call on made-up inputs, as their ranks become known
DOUBTFUL_STEPS = 200  # of code that may not run, after which a check of what nothing calls is given up
CALLER_DOUBTFUL_STEPS = 4_000  # the same, for another file's script
LOOP_STEPS = 600  # after this many, a loop that builds nothing is summarised instead of unrolled
REPEATED_LOOP_STEPS = 1_200  # of one loop over all its runs, after which a check summarises it at once
IDLE_STEPS = 700  # of a call into a package, before it has made a layer or a tensor
IDLE_FACTORY_STEPS = 6_000  # the same, for a function that the user's code calls for its result
TRIVIAL_STEPS = 8  # a call this short is not worth remembering
IDLE_STATEMENT_STEPS = 80  # the same, for a module's method whose result is not used
MAX_PASSES = 4  # over the body of a summarised loop
MAX_SUMMARY_DEPTH = 2  # of nested loops; those further in share the steps of the outermost
MIN_STACK = 4  # layers in a loop, from which it pays to look for identical ones
MAX_UNROLL = 256  # iterations
MAX_ITEMS = 1_024  # longer containers keep only a typical item and a count
MAX_SHOWN_ENTRIES = 12  # of a dict, in the record of what each expression was
MAX_CALL_DEPTH = 48
PYTHON_DEPTH = 5_000  # of our own stack; code that nests more deeply loses the statement
MAX_RECURSION = 6  # calls of one function in one stack
MAX_NESTING = 12  # the same, on different objects
MAX_NESTED_ITEMS = 10_000  # in a container and all that it holds
MAX_ALTERNATIVES = 4  # objects that one variable may be
MAX_SPELLING = 8  # parts of a size as the user would write it; past that it is written by its roots
MAX_FORMULA = 40  # parts of a size; past that it becomes a symbol of its own
MAX_BITS = 256  # of an integer
MAX_TEXT = 10_000  # characters of a computed string

_POLL_INTERVAL = 16


class Cancelled(Exception):
    """The caller no longer wants the analysis."""


class OutOfBudget(Exception):
    """Ends the current entry point; the others go on while the total lasts."""


class Idle(Exception):
    """Ends a call that has gone on for long without touching a layer or a tensor."""


class Restart(Exception):
    """Ends a call whose inputs' ranks have all become known, so that it can be run again with them."""


class StepBudget:
    """Counts steps, and ends the work by raising when a share runs out or the caller cancels."""

    def __init__(self, lines: int, cancelled: Callable[[], bool]) -> None:
        self.steps = 0
        self.deadline = inf  # the step at which the present call counts as idle
        self.progress = 0  # layers built and ops run
        self.layers_built = 0
        self.exhausted = False
        self._total = self._limit = TOTAL_STEPS + STEPS_PER_LINE * lines
        self._checkpoint = 0
        self._cancelled = cancelled

    @contextmanager
    def for_callers(self) -> Iterator[None]:
        """Other files' scripts take nothing from the analysed file's own code, and lose it no shapes."""
        start, exhausted = self.steps, self.exhausted
        yield
        self._total, self.exhausted = self._total + self.steps - start, exhausted

    def allow(self, steps: int) -> None:
        """Set the share of the next entry point."""
        self._limit = min(self.steps + steps, self._total)
        self._checkpoint = 0
        self.deadline = inf

    @contextmanager
    def reserving(self) -> Iterator[None]:
        """Keeps a quarter of what is left of the present share for the code after this block."""
        limit = self._limit
        self._limit -= max(limit - self.steps, 0) // 4
        try:
            yield
        finally:
            self._limit, self._checkpoint = limit, 0

    def note_progress(self) -> None:
        self.progress += 1
        self.deadline = inf

    @contextmanager
    def without_deadline(self) -> Iterator[None]:
        """For work that serves many analyses, and must not count against the call that first needs it."""
        patience, progress, self.deadline = self.deadline - self.steps, self.progress, inf
        try:
            yield
        finally:
            self.deadline, self.progress = self.steps + patience, progress

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > self.deadline:
            raise Idle
        if self.steps >= self._checkpoint:
            if self._cancelled():
                raise Cancelled
            if self.steps >= self._limit:
                self.exhausted = True
                raise OutOfBudget
            self._checkpoint = self.steps + _POLL_INTERVAL
