"""The object that every part of the interpreter is given, as `m`.

It holds the state of one analysis. Its abstract methods let a lower layer call a higher one without importing
it, as an operator must call `__add__`; `Interpreter` implements them.
"""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...syntax.source import Positioned
from ...values import Int, Repeated, Seq, Slice, Tensor, Unknown, Value, substitute
from .aliasing import Aliasing
from .budget import StepBudget
from .containers import CONTENT, Dict, Entries, Items, Keywords, List
from .frames import AnalysisLog, Frame
from .joining import snapshot
from .module_cache import ModuleCache
from .objects import Class, Function, Module, Object
from .path import Evidence, PathState, Raised, Root
from .sites import CallSite
from .trail import Trail

_WITH_SIZES = frozenset([Tensor, Int, Seq, Repeated, Slice])


class Focus(NamedTuple):
    """The one function that an analysis is asked about, or one line outside any."""

    lines: range
    name: str
    line: int = 0


class Machine(ABC):
    """One analysis of one file. As it runs, `frame` follows the calls and `path` the branches."""

    frame: Frame
    path: PathState
    only_reports = False  # no shapes are shown, so nothing is assumed for their sake
    takes_gpu = False  # follow only the paths of a machine with CUDA

    def __init__(self, imports: ModuleCache, module: Module, budget: StepBudget, focus: Focus | None) -> None:
        self.imports = imports
        self.module = module  # the analysed file, run as a script
        self.budget = budget
        self.focus = focus
        self.log = AnalysisLog()
        self.aliasing = Aliasing()
        self._running: list[ast.AST] = []

    @property
    def root(self) -> Root:
        return self.path.root

    @property
    def trail(self) -> Trail:
        return self.path.trail

    @property
    def site(self) -> CallSite:
        """The op or call that is running."""
        return self.frame.current_site

    @property
    def running(self) -> Sequence[ast.AST]:
        """The functions on the stack, including those that a diversion has left."""
        return self._running

    def run_in(self, frame: Frame, function: Function, action: Callable[[], Value]) -> Value:
        """Run the body of a call in its frame, on the present path."""
        outer, frame.current_site, frame.doubt = self.frame, self.frame.current_site, self.path.doubt
        self.frame = frame
        self._running.append(function.node)
        try:
            return action()
        finally:
            self._running.pop()
            self.frame = outer
            self.path.trail.release(frame.exit.mark, frame.scope.variables)

    @contextmanager
    def diverted(self, path: PathState, frame: Frame) -> Iterator[None]:
        """Run a block on another path and in another frame. The present ones are left as they are."""
        outer_path, outer_frame, frame.current_site = self.path, self.frame, self.site
        self.path, self.frame = path, frame
        try:
            yield
        finally:
            self.path, self.frame = outer_path, outer_frame

    @property
    def shows_reports(self) -> bool:
        """An analysis for one hover does not."""
        return self.only_reports or not self.focus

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

    @abstractmethod
    def construct(self, cls: Class) -> Value:
        """An instance on made-up arguments, with symbols for its sizes."""

    @abstractmethod
    def optional_input(self, function: Function, name: str) -> Value:
        """A made-up argument for a parameter that was given None."""

    def owns(self, module: Module) -> bool:
        """Whether it is the analysed file, as a script or as an import."""
        return module.parsed is self.module.parsed

    def quote(self, node: Positioned) -> str:
        """The text of a node in the code that is running."""
        parsed = self.frame.scope.module.parsed
        assert parsed
        return f"`{parsed.text_of(node)}`"

    def at(self, node: ast.AST, operands: Sequence[ast.expr | None] = ()) -> CallSite:
        """Make this node the site of the ops that follow."""
        frame = self.frame
        frame.current_site = CallSite(frame.scope.module, node, self.path.modes, operands, frame.owner)
        return frame.current_site

    def record(self, node: ast.AST, value: Value) -> None:
        if self.frame.values is not None:
            self.frame.values.append((node, value if type(value) is Tensor else snapshot(value)))

    def attribute(self, value: Value, name: str) -> Value:
        found = self.find_attribute(value, name)
        if found is None and self.path.trying:
            raise Raised("AttributeError")
        return found or Unknown(f"`{name}` is not set")

    def call_method(self, owner: Value, name: str, *args: Value) -> Value:
        return self.call(self.attribute(owner, name), args)

    def current(self, value: Value) -> Value:
        """A stored value, with what has been learnt or changed in place since."""
        if type(value) not in _WITH_SIZES or (type(value) is Int and type(value.dim.form) is int):
            return value
        successors = self.aliasing.successors
        if successors and type(value) is Tensor:
            while id(value) in successors and successors[id(value)] is not value:
                value = successors[id(value)]
        return substitute(value, self.path.root.facts)

    def supersede(self, tensor: Tensor, successor: Value) -> None:
        """Every variable that holds `tensor` holds `successor` from now on."""
        self.aliasing.superseded.append(tensor)
        self.aliasing.successors.setdefault(id(tensor), tensor)  # what it is on a path without the change
        self.path.trail.write(self.aliasing.successors, id(tensor), successor)

    def note_read(self, value: Value) -> None:
        if type(value) is List:
            self.log.last_read[id(value.attributes)] = self.budget.steps

    def new_list(self, items: Items, kind: str = "list") -> List:
        made = List("set" if kind == "set" else "iterator" if kind == "iterator" else "list")
        self.set_items(made, items)
        return made

    def set_items(self, container: List | Object, items: Items) -> None:
        self.path.trail.write(container.attributes, CONTENT, Seq(items, "list"))

    def new_dict(self, entries: Entries) -> Dict:
        made = Dict()
        self.path.trail.write(made.attributes, CONTENT, entries)
        return made

    def is_certain(self) -> bool:
        """Whether the code that is running now is sure to, on inputs that are no guess."""
        if (
            not self.path.is_sure
            or self.root.guess
            or self.root.assumed
            or self.root.evidence is Evidence.RUN
        ):
            return False
        return not any(
            frame.exit.jumps
            or any(leave.jumps > leave.excused or skip.jumps > skip.excused for leave, skip in frame.loops)
            for frame in self.frame.stack()
        )

    def is_awaited(self) -> bool:
        """For certain code: whether it runs only when its time has come, and not at once."""
        return bool(self.path.doubt) or any(
            frame.exit.paths or any(leave.paths or skip.paths for leave, skip in frame.loops)
            for frame in self.frame.stack()
        )
