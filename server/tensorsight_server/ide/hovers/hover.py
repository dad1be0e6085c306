"""The hover for one analysed expression.

It starts with a code block: `name: [dims]`, then `= [sizes]` where a script or a run gives them all.
A guess is always called one.
"""

from tensorsight_server.dims import Dim
from tensorsight_server.ide.common import wording
from tensorsight_server.ide.common.records import Description
from tensorsight_server.ide.hovers import tensor_facts
from tensorsight_server.ide.hovers.tensor_facts import Where
from tensorsight_server.interp import Instance, ModuleInfo, Role, ShapeEntry
from tensorsight_server.values import Int, Seq, Tensor, Unknown, Value, show_shape

MAX_LABEL = 48
MAX_INSTANCES = 5


def describe(entry: ShapeEntry, where: Where, run: str) -> Description | None:
    """`run` names the run that seeded the analysis, if one did."""
    code, lines = _describe(entry, where, run)
    return Description(entry.span, code, list(filter(None, lines))) if code else None


def shape_lines(label: str, shape: str, sizes: list[str]) -> list[str]:
    return [f"{label}: {shape}", *(f"{'=':>{len(label) + 1}} {each}" for each in sizes)]


def shortened(label: str) -> str:
    return label if len(label) <= MAX_LABEL else f"{label[: MAX_LABEL - 1]}…"


def formulas(entry: ShapeEntry) -> list[str]:
    return [f"where `{name} = {formula}`" for name, formula in entry.formulas.items()]


def _describe(entry: ShapeEntry, where: Where, run: str) -> tuple[list[str], list[str]]:
    label, value = _label(entry), entry.value
    match value:
        case Tensor():
            return _tensor(entry, value, where, run)
        case ModuleInfo():
            return [f"{label}: {wording.module_line(value)}"], [_parameters(entry, value)]
        case Seq(kind="size"):
            sizes = ", ".join(str(item.dim if isinstance(item, Int) else item) for item in value.items)
            return [f"{label}: Size([{sizes}])"], []
        case Unknown() if _may_be_tensor(entry, value):
            return [f"{label}: ?"], [
                _sentence(f"unknown: {value.reason}"),
                *_advice(entry),
                *_instances(entry, where),
            ]
    summary = wording.summary(value)
    return ([f"{label}: {summary}"], [*formulas(entry), *_caveats(entry)]) if summary else ([], [])


def _tensor(entry: ShapeEntry, tensor: Tensor, where: Where, run: str) -> tuple[list[str], list[str]]:
    shape = show_shape(tensor.shape)
    concrete = _tensors([instance for instance in entry.instances if instance.from_script])
    seeded = _tensors([instance for instance in entry.instances if instance.from_run])
    is_seeded = tensor_facts.size_ranges(concrete) is None and tensor_facts.size_ranges(seeded) is not None
    concrete = seeded if is_seeded else concrete
    ranges = tensor_facts.size_ranges(concrete)
    sizes = shape if ranges is None else tensor_facts.show_ranges(ranges)
    code = shape_lines(_label(entry), shape, [] if sizes == shape else [sizes])
    if ranges is None and all(
        isinstance(axis, Dim) and isinstance(axis.spelling, int) for axis in tensor.shape
    ):
        ranges = tensor_facts.size_ranges([tensor])
    lines = [
        " · ".join(tensor_facts.properties(concrete or [tensor], ranges)),
        " · ".join(tensor_facts.storage(tensor, ranges)),
        *formulas(entry),
        " · ".join(tensor_facts.origins(tensor, where)),
        f"Inferred from the settings and inputs seen in {run}." if is_seeded and run else "",
        *_caveats(entry),
    ]
    if tensor.rest and not tensor.rest.label and ranges is None:
        lines += [_sentence(f"`...` is unknown: {tensor.rest.reason}")] if tensor.rest.reason else []
        lines += _advice(entry)
    shown_above = ranges is not None and len(concrete) == len(entry.instances) == 1
    return code, lines + ([] if shown_above else _instances(entry, where))


def _tensors(instances: list[Instance]) -> list[Tensor]:
    """All of them, or none."""
    tensors = [instance.value for instance in instances if isinstance(instance.value, Tensor)]
    return tensors if len(tensors) == len(instances) else []


def _instances(entry: ShapeEntry, where: Where) -> list[str]:
    general, callers = wording.summary(entry.value), dict[str, Instance]()
    for instance in entry.instances:
        shape = _sizes(instance) if instance.caller and not instance.from_run else None
        if shape and shape != general and (instance.from_script or _is_whole(instance.value)):
            callers.setdefault(shape, instance)
    lines = [
        f"`{shape}` when called from {where(instance.caller)}"
        for shape, instance in callers.items()
        if instance.caller
    ]
    more = len(lines) - MAX_INSTANCES
    return lines if more <= 0 else [*lines[:MAX_INSTANCES], f"and {more} more"]


def _is_whole(value: Value) -> bool:
    return isinstance(value, Tensor) and not any(isinstance(a, Dim) and a.is_unknown for a in value.shape)


def _sizes(instance: Instance) -> str | None:
    value = instance.value
    if not isinstance(value, Tensor) or not wording.says_something(value):
        return None
    return show_shape(
        tuple(Dim(a.value) if isinstance(a, Dim) and a.value is not None else a for a in value.shape)
    )


def _parameters(entry: ShapeEntry, module: ModuleInfo) -> str:
    scripted = [instance.value for instance in entry.instances if instance.from_script or instance.from_run]
    counts = {
        value.parameters and value.parameters.value for value in scripted if isinstance(value, ModuleInfo)
    }
    exact = counts.pop() if len(counts) == 1 else None
    if exact is not None:
        return f"{wording.count(exact)} parameters"
    if module.parameters is None or module.parameters.is_unknown:
        return ""
    formula = wording.count(module.parameters)
    return f"{formula if module.parameters.value is not None else f'`{formula}`'} parameters"


def _caveats(entry: ShapeEntry) -> list[str]:
    return [
        _sentence(f"a guess: {entry.guess}") if entry.guess else "",
        "Flags and options that no call sets have their defaults." if entry.takes_defaults else "",
    ]


def _advice(entry: ShapeEntry) -> list[str]:
    if not entry.label.isidentifier() or entry.role not in (Role.TARGET, Role.PARAMETER):
        return []
    return [f'To settle it, annotate it, as in `{entry.label}: Float[Tensor, "B T D"]`.']


def _may_be_tensor(entry: ShapeEntry, value: Unknown) -> bool:
    """Most unknown values are no tensors, and a hover on each would only be noise."""
    is_variable = entry.role in (Role.TARGET, Role.PARAMETER, Role.NAME)
    in_model = entry.function.endswith(".forward") or value.of_op
    return is_variable and in_model and bool(value.reason)


def _label(entry: ShapeEntry) -> str:
    return shortened("return" if entry.role is Role.RETURN else entry.label)


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."
