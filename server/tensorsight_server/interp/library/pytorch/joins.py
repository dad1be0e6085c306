"""`cat` and its kin, over the batches that a loop has collected."""

from collections.abc import Callable

from ....dims import at_most
from ....values import Seq, Value
from ...core.containers import ItemRun, List
from ...core.machine import Machine
from ...core.natives import members, native
from ...python.rule_bridge import call_rule


def _joiner(name: str) -> Callable[..., Value]:
    def model(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        """Joins each stretch of like batches first: one typical batch would lose the size of a short one."""
        site, items = m.site, args[0].items if args and isinstance(args[0], Seq | List) else ()
        runs = [item for item in items if isinstance(item, ItemRun)]
        if runs and len(items) > 1 and all(at_most(1, run.count) for run in runs):
            parts = tuple(
                model(m, Seq((item,)), *args[1:], **kwargs) if isinstance(item, ItemRun) else item
                for item in items
            )
            args = (Seq(parts), *args[1:])
        return call_rule(m, name, args, kwargs, site)

    return model


for _name in ("torch.cat", *members("torch numpy", "concat concatenate vstack hstack")):
    native(_name)(_joiner(_name))
