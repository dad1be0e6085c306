"""A comparison as text, the same in the terminal and in the view."""

from __future__ import annotations

from tensorsight.diff.compare import RunComparison
from tensorsight.diff.sides import Side
from tensorsight.trace import text

_CAUSES = {
    "data": "different data",
    "weights": "different initial weights",
    "computation": "different computation",
    "drift": "perhaps only rounding noise that has grown",
    "unknown": "",
}


def headline(found: RunComparison) -> str:
    if (first := found.first) is None:
        steps = text.counted(len(found.agreed), "step")
        how = f"to within rounding noise of {found.noise:.1g}" if found.noise else "in every digit compared"
        return f"The runs agree {how}, in the {steps} that both recorded (up to step {found.agreed[-1]:,})"
    layer = f" in {first.label or first.module}" if first.module else ""
    phase = f", {text.PHASES[first.phase]}" if first.cause not in ("data", "weights") else ""
    return ": ".join(
        filter(None, [f"The runs part at step {first.step:,}{layer}{phase}", _CAUSES[first.cause]])
    )


def details(found: RunComparison) -> list[tuple[str, str]]:
    """The labelled facts that follow the headline."""
    rows = [("A", _about(found.a)), ("B", _about(found.b))]
    if (first := found.first) is not None:
        size = "" if first.difference is None else f", by about {float(f'{100 * first.difference:.2g}'):g}%"
        rows.insert(0, ("first", first.what + size))
        if found.agreed and found.agreed[-1] < first.step - 1:
            rows.append(("since", f"step {found.agreed[-1]:,}, the last before it that both runs recorded"))
        for label, agrees in (("same", True), ("differ", False)):
            rows.append(
                (label, ", ".join(name for name, is_same in found.inputs.items() if is_same == agrees))
            )
        rows.append(("note", first.note))
    changes = [f"{change.name}: {change.a} → {change.b}" for change in found.changes]
    return [row for row in rows if row[1]] + text.labelled("changed", changes)


def _about(side: Side) -> str:
    return f"{side.name}, {text.counted(side.run.outline(side.rank).steps, 'step')}"
