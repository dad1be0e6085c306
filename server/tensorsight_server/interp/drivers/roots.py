"""Running an entry point, such as a script."""

from collections.abc import Callable

from ...project.scripts import has_model, trains, tries_out_its_model
from ...syntax.outline import binding_statements
from ...values import Const, Tensor
from ..core.budget import FUNCTION_STEPS, MODEL_STEPS, SCRIPT_STEPS, OutOfBudget
from ..core.frames import Frame
from ..core.machine import Machine
from ..core.objects import Module, Scope
from ..core.path import Evidence, PathState, Raised, Root
from ..core.sites import NOWHERE
from ..heuristics.definitions import only_defines

_STEPS = {Evidence.SCRIPT: SCRIPT_STEPS, Evidence.FUNCTION: FUNCTION_STEPS}


def enter(m: Machine, scope: Scope, root: Root, action: Callable[[], object], logged: bool = False) -> None:
    """Runs one entry point. What it overwrites is given back afterwards, and what it builds stays."""
    m.path = PathState(root)
    if root.evidence is not Evidence.SCRIPT:  # whoever calls it may have changed these
        m.path.set_modes(grad_enabled=None, autocast=None)
    m.frame = Frame(scope, root, 0)
    m.frame.owner = scope.module
    if logged:
        m.frame.values = []
        m.log.frames.append(m.frame)
    m.budget.allow(_STEPS.get(root.evidence, MODEL_STEPS))
    m.at(NOWHERE)
    try:
        action()
    except (Raised, OutOfBudget, RecursionError):
        pass
    finally:
        m.trail.restore()


def run_script(m: Machine, module: Module, seed: Callable[[bool], None] | None = None, line: int = 1) -> None:
    """`seed` is called at the start, and with True on reaching `line`."""
    assert module.parsed
    body = module.parsed.tree.body
    module.scope.variables["__name__"] = Const("__main__")
    if _can_wait(m, module):
        module.scope.bindings = binding_statements(body)
        return
    split = sum(statement.lineno < line for statement in body)

    def run() -> None:
        for is_main, block in ((False, body[:split]), (True, body[split:])):
            if seed and block:
                seed(is_main)
            m.run_block(block)

    root, start = Root(Evidence.SCRIPT, is_foreign=module is not m.module), len(m.log.frames)
    enter(m, module.scope, root, run, m.owns(module))
    if _is_self_test(m, module):
        aside = root.variant(Evidence.FUNCTION)
        for frame in m.log.frames[start:]:
            is_used = frame.function and (
                frame.function.scope.owner or Tensor in map(type, frame.arguments.values())
            )
            if frame.root is root and is_used:
                frame.root = aside
    module.scope.bindings = binding_statements(body)  # for what a script that ended early did not define


def _can_wait(m: Machine, script: Module) -> bool:
    """For a focus inside a function, a package's file is read like an import: only as far as it is used."""
    assert script.parsed
    is_in_function = m.focus and len(m.focus.lines) > 1
    return bool(is_in_function and script is m.module and script.package and only_defines(script.parsed.tree))


def _is_self_test(m: Machine, script: Module) -> bool:
    """A package's file that tries out the package's models is one caller among many, not their script."""
    if not script.parsed or not script.package or script.package != m.module.package:
        return False
    tree = script.parsed.tree
    return tries_out_its_model(tree) if script is m.module else has_model(tree) or not trains(tree)
