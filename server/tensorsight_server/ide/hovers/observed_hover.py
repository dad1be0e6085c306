"""The hover for a variable that a run saw. It always says what was seen and what was inferred."""

from tensorsight.trace.records import ObservedVariable, SizeRange
from tensorsight_server.ide.common.records import Description
from tensorsight_server.ide.hovers import hover, tensor_facts
from tensorsight_server.ide.hovers.tensor_facts import Where
from tensorsight_server.ide.observed.naming import Named
from tensorsight_server.ide.observed.observation import Sighting
from tensorsight_server.values import DTYPES, Tensor, show_shape


def current(sighting: Sighting, label: str, named: Named, run: str, where: Where) -> Description:
    variable, entry = sighting.variable, named.inferred
    tensor = entry.value if entry and isinstance(entry.value, Tensor) else None
    ranges = _ranges(variable.shapes[0]) if len(variable.shapes) == 1 else None
    sizes = [shown for shown in _sizes(variable) if shown != str(named)]
    strided = tensor if tensor and named.is_confirmed and tensor.contiguous == variable.contiguous else None
    lines = [
        " · ".join(_properties(variable, ranges)),
        " · ".join(tensor_facts.storage(strided or Tensor(()), ranges)),
    ]
    if entry and tensor and not named.is_contradicted:
        lines += [*hover.formulas(entry), " · ".join(tensor_facts.origins(tensor, where))]
    has_names = any(not dim.isdigit() and dim not in ("?", "...", *named.borrowed) for dim in named.dims)
    lines.append(f"Sizes seen in {run}{'; names inferred' if has_names else ''}.")
    if named.borrowed:
        lines.append(f"Matched by size alone: {', '.join(f'`{name}`' for name in named.borrowed)}.")
    if entry and tensor and named.is_contradicted and not entry.guess:
        lines.append(f"Inference expected `{show_shape(tensor.shape)}`, which this run did not bear out.")
    return Description(sighting.span, hover.shape_lines(label, str(named), sizes), lines)


def outdated(sighting: Sighting, label: str, inferred: Description | None, run: str) -> Description:
    before = f"Before the code was edited: {' or '.join(f'`{each}`' for each in _sizes(sighting.variable))}"
    code, lines = (inferred.code, inferred.lines) if inferred else ([f"{label}: ?"], [])
    return Description(sighting.span, code, [*lines, f"{before} in {run}."])


def _sizes(variable: ObservedVariable) -> list[str]:
    return [tensor_facts.show_ranges(_ranges(shape)) for shape in variable.shapes]


def _ranges(shape: SizeRange) -> list[tensor_facts.Range]:
    return list(zip(shape.low, shape.high, strict=True))


def _properties(variable: ObservedVariable, ranges: list[tensor_facts.Range] | None) -> list[str]:
    dtype = DTYPES.get(variable.dtypes[0]) if len(variable.dtypes) == 1 else None
    facts = [
        " or ".join(variable.dtypes),
        " or ".join(variable.devices),
        *tensor_facts.traits(
            variable.requires_grad, variable.contiguous if ranges != [] else None, dtype, ranges
        ),
    ]
    return list(filter(None, facts))
