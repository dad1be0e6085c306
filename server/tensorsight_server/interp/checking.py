"""The analysis that diagnostics come from. It runs only what can still lead to a report.

Most of a full analysis serves hovers: branches that are not taken, methods that nothing calls, and code past
a guess. Nothing there is certain, so leaving it out makes checking many times faster.
"""

import ast
from collections.abc import Sequence

from .core.budget import CALLER_DOUBTFUL_STEPS, DOUBTFUL_STEPS, OutOfBudget, StepBudget
from .core.machine import Focus
from .core.module_cache import ModuleCache
from .core.objects import Class, Module
from .core.path import Evidence
from .drivers.uncalled import Uncalled
from .heuristics.conventions import moves_if_gpu
from .heuristics.definitions import definitions, methods, users_first
from .heuristics.known_names import IDS
from .interpreter import Interpreter

_NO_LINES = Focus(range(0), "")  # with this focus, no branch that is not taken is explored


class CheckingInterpreter(Interpreter):
    only_reports = True

    def __init__(self, imports: ModuleCache, module: Module, budget: StepBudget, strict: bool) -> None:
        super().__init__(imports, module, budget, _NO_LINES, strict)
        self._certain_at = 0
        # After `if cuda: model.cuda()` nothing is known of the model's device, unless one side is chosen.
        self.takes_gpu = bool(module.parsed and moves_if_gpu(module.parsed.tree))

    def run_block(self, body: Sequence[ast.stmt]) -> bool:
        root = self.root
        patience = CALLER_DOUBTFUL_STEPS if root.is_foreign else DOUBTFUL_STEPS
        if (
            root.is_foreign or root.evidence in (Evidence.MODEL, Evidence.FUNCTION)
        ) and not self.path.is_isolated:
            if self.is_certain():
                self._certain_at = self.budget.steps
            elif root.assumed or root.guess or self.budget.steps - self._certain_at > patience:
                raise OutOfBudget
        return super().run_block(body)


class UncalledChecks(Uncalled):
    def run(self) -> None:
        """A function that takes `**kwargs` may be given anything, so nothing in it is certain."""
        nodes = users_first(self.parsed, definitions(self.parsed.tree.body), None)
        for node in nodes:
            if isinstance(node, ast.ClassDef) and not self._is_library_model(node):
                self._run_model(node)
        for node in nodes:
            if not isinstance(node, ast.ClassDef) and not node.args.kwarg:
                self._run_function(node)

    def _is_library_model(self, node: ast.ClassDef) -> bool:
        """A language model on another file's base class costs most to build, and is soon in doubt.

        The layers that it is made of are still checked, each on its own.
        """
        names = [name.arg for each in methods(node) if each.name == "forward" for name in each.args.args]
        cls = self._value(node) if any(map(IDS.fullmatch, names)) else None
        bases = cls.ancestors if isinstance(cls, Class) else ()
        return any(isinstance(base, Class) and not self.m.owns(base.scope.module) for base in bases)
