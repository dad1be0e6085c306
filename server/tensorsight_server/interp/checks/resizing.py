"""The quick fix that gives a layer the size of its input, in the names that its constructor can use."""

import re

from ...dims import Dim, Name, Symbol, poly, product, symbol
from ...rules import Fix
from ...rules.core.op import Op
from ...rules.core.records import Key
from ...syntax.mentions import mentions
from ...syntax.parse import parse_expression
from ...values import Int, Tensor, TorchLayer, Value
from ..core.containers import Items, Keywords
from ..core.frames import LayerCall
from ..core.machine import Machine
from ..core.objects import LAYER, Object
from ..core.sites import CallSite
from .axes import same_axis

_LONGEST_FORMULA = 40
# For each family: the argument that sets the size of the input, and its position.
_ARGUMENTS = [
    (re.compile("Linear"), "in_features", 0),
    (re.compile(r"Conv(Transpose)?\dd"), "in_channels", 0),
    (re.compile(r"(Batch|Instance)Norm\dd|SyncBatchNorm"), "num_features", 0),
    (re.compile("GroupNorm"), "num_channels", 1),
    (re.compile("LayerNorm|RMSNorm"), "normalized_shape", 0),
]


def note_built(m: Machine, module: Object, site: CallSite, args: Items, kwargs: Keywords) -> None:
    if m.only_reports and not m.path.is_isolated:
        arguments = dict[Key, Value]([*enumerate(args), *kwargs.items()])
        m.log.built[module] = LayerCall(site, m.frame, arguments, dict(m.frame.scope.variables))


def offer_resize(m: Machine, module: Object, op: Op) -> None:
    """Adds the fix to the op's error, if the layer's size is the likely mistake and no other use needs it."""
    call, layer = m.log.built[module], module.attributes.get(LAYER)
    if not op.dictated or not isinstance(layer, TorchLayer):
        return
    input, actual, expected = op.dictated
    if not op.problems:
        call.has_fitted = True
        return
    found = next((each[1:] for each in _ARGUMENTS if each[0].fullmatch(op.short_name)), None)
    if not found or op.culprits != (expected, actual) or _is_misshapen(op, layer, input, actual, expected):
        return
    key = found[0] if found[0] in call.arguments else found[1]
    location, text = call.site.locate(key), _written(m, call, actual)
    if location and text and isinstance(call.arguments.get(key), Int) and _suits_others(m, call, key, text):
        op.problems[0] = op.problems[0]._replace(fix=Fix(f"Set {found[0]} to {text}", location, text))


def _is_misshapen(op: Op, layer: TorchLayer, input: Tensor, actual: Dim, expected: Dim) -> bool:
    """Whether the input is as likely to lack a `flatten`, a `permute` or its batch axis."""
    dims, groups, parts = input.dims, layer.settings.get("groups"), layer.settings.get("num_groups")
    if isinstance(parts, Int) and (actual % parts.dim).value != 0:
        return True
    if dims is None or (isinstance(groups, Int) and groups.dim.value != 1):
        return True
    if "Conv" in op.short_name or "Instance" in op.short_name:
        has_batch = len(dims) == int(op.short_name[-2]) + 2
    else:
        has_batch = op.short_name != "Linear" or len(dims) <= 3
    others = (*dims[1:], *(product(dims[start:]) for start in range(1, len(dims))))
    return not has_batch or any(size.form == expected.form for size in others)


def _suits_others(m: Machine, call: LayerCall, key: Key, text: str) -> bool:
    """The same line may build other layers. Those that fit must keep their size."""
    for other in m.log.built.values():
        if other.site.node is call.site.node and other.has_fitted:
            old, new = other.arguments.get(key), _sizes_in_reach(m, other).get(text)
            if other is call or not (isinstance(old, Int) and new and old.dim.form == new.form):
                return False
    return True


def _sizes_in_reach(m: Machine, call: LayerCall) -> dict[str, Dim]:
    """By their text: the function's variables, and what it has given to earlier layers, as `cfg.width`."""
    sizes = {name: value.dim for name, value in call.variables.items() if isinstance(value, Int)}
    for earlier in m.log.built.values():
        for key, value in earlier.arguments.items() if earlier.frame is call.frame else ():
            text = earlier.site.text(key) if isinstance(value, Int) else None
            node = parse_expression(text) if text else None
            if isinstance(value, Int) and text and node and mentions(node).names and not mentions(node).calls:
                names = mentions(node).names
                if all(earlier.variables.get(name) is call.variables.get(name) for name in names):
                    sizes.setdefault(text, value.dim)
        if earlier is call:
            break
    return sizes


def _written(m: Machine, call: LayerCall, size: Dim) -> str | None:
    """The size as code that runs where the layer is built."""
    known = {text: dim for text, dim in _sizes_in_reach(m, call).items() if not isinstance(dim.spelling, int)}

    def text_for(dim: Dim) -> str | None:
        same = [text for text, other in known.items() if same_axis(other, dim)]
        return next(
            (text for text in same if known[text].spelling == dim.spelling), same[0] if same else None
        )

    def spell(leaf: Name | Symbol) -> Dim:
        inner = leaf.definition if isinstance(leaf, Name) else None
        whole = Dim(inner.form if inner else poly.of_atom(leaf), poly.of_atom(leaf))
        if text := text_for(whole):
            return symbol(text if re.fullmatch(r"[\w.\[\]'\"]+", text) else f"({text})")
        return inner.respelled(spell) if inner else symbol(None)

    formula = size.respelled(spell)
    text = text_for(size) or (None if formula.is_anonymous else re.sub(r" ?(\*|//) ?", r" \1 ", str(formula)))
    if text and len(text) <= _LONGEST_FORMULA and parse_expression(text):
        return text
    return None if size.value is None else str(size.value)
