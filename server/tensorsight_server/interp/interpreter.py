"""Joins the parts of the interpreter into one machine."""

import ast
import logging
from collections.abc import Sequence

from ..syntax.outline import bound_names, own_statements
from ..values import Seq, Tensor, Unknown, Value
from .core.budget import Cancelled, Idle, OutOfBudget, Restart, StepBudget
from .core.containers import Dict, Items, Keywords, List
from .core.joining import snapshot
from .core.machine import Focus, Machine
from .core.module_cache import ModuleCache
from .core.objects import UNSUPPORTED, Either, Module, Object
from .core.path import Raised
from .core.sites import CallSite
from .drivers.construction import construct
from .drivers.inputs import optional_input
from .library import models  # noqa: F401  (fills the tables)
from .python.assignment import bind
from .python.attributes import find_attribute
from .python.branching import run_if
from .python.calls import call
from .python.expressions import EVALUATORS
from .python.statements import RUNNERS
from .python.subscripts import items_of

_RECORDED = frozenset([Tensor, Seq, List, Dict, Either, Object, Unknown])
_FAILED = Unknown("tensorsight could not follow this statement")
_logger = logging.getLogger(__name__)


class Interpreter(Machine):
    """Runs statements and expressions. With `strict`, a fault of its own is raised instead of logged."""

    def __init__(
        self, imports: ModuleCache, module: Module, budget: StepBudget, focus: Focus | None, strict: bool
    ) -> None:
        super().__init__(imports, module, budget, focus)
        self._strict = strict

    def evaluate(self, node: ast.expr) -> Value:
        evaluator = EVALUATORS.get(type(node))
        value = evaluator(self, node) if evaluator else UNSUPPORTED
        if type(value) in _RECORDED and (values := self.frame.values) is not None:
            values.append((node, value if type(value) is Tensor else snapshot(value)))
        return value

    def run_block(self, body: Sequence[ast.stmt]) -> bool:
        for statement in body:
            self.budget.spend()
            if self.path.should_restart and self.path.should_restart():
                raise Restart
            try:
                if type(statement) is ast.If:
                    alive = run_if(self, statement, body)
                else:
                    runner = RUNNERS.get(type(statement))
                    alive = runner(self, statement) if runner else True
            except (Raised, Cancelled, OutOfBudget, Idle, Restart):
                raise
            except Exception as error:
                if self._strict and not isinstance(error, RecursionError):
                    raise
                alive = self._recover(statement, error)
            if not alive:
                return False
        return True

    def _recover(self, statement: ast.stmt, error: Exception) -> bool:
        """A fault of ours costs one statement, and all later reports."""
        if not isinstance(error, RecursionError):
            _logger.exception("failed on line %d of %s", statement.lineno, self.frame.scope.module.path)
        self.root.assumed, self.path.pending = True, None
        for inner in own_statements([statement]):
            for name in bound_names(inner):
                bind(self, name, _FAILED)
            if isinstance(inner, ast.Return):
                self.frame.results.append(_FAILED)
        return True

    def call(
        self, callee: Value, args: Items = (), kwargs: Keywords | None = None, site: CallSite | None = None
    ) -> Value:
        return call(self, callee, args, kwargs or {}, site or self.site.with_operands(()))

    find_attribute = find_attribute
    items = items_of
    construct = construct
    optional_input = optional_input
