"""The table of layer classes.

A class is declared by its constructor's signature, a function that makes its parameters, and a rule for
`forward`. The rule takes the layer's `LayerSettings` and then torch's own parameters.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...dims import Dim, SizeOrigin
from ...values import CONTIGUOUS, NONE, Int, Seq, Shape, Tensor, TorchLayer, Unknown, Value, lift
from ..core.arguments import as_flag, as_size, is_none, require_whole, to_int, to_tensor
from ..core.op import Op, Unsure
from ..core.promotion import chosen, default_float
from ..core.records import OpSite
from ..core.registry import Function, Rule
from ..ops.placement import device_of


class LayerSettings:
    """Reads a layer's settings and tensors, and makes the tensors while the layer is built."""

    __slots__ = ("layer", "op")

    def __init__(self, op: Op, layer: TorchLayer) -> None:
        self.op = op
        self.layer = layer

    def __getitem__(self, name: str) -> Value:
        return self.layer.settings.get(name, NONE)

    def __setitem__(self, name: str, value: object) -> None:
        self.layer.settings[name] = lift(value)

    @property
    def class_name(self) -> str:
        return self.layer.name.rpartition(".")[2]

    def size(self, name: str) -> Dim:
        return as_size(self[name])

    def integer(self, name: str) -> int:
        return to_int(self.op, self[name])

    def others(self, name: str) -> dict[str, Value]:
        return {key: value for key, value in self.layer.settings.items() if key != name}

    def flag(self, name: str) -> bool | None:
        return as_flag(self[name])

    def tensor(self, name: str) -> Tensor | None:
        """The tensor, which then counts as an input of the call."""
        found = self.layer.tensors.get(name, NONE)
        return to_tensor(self.op, found) if isinstance(found, Tensor) else None

    def weight(self, name: str = "weight") -> Tensor:
        return to_tensor(self.op, self.layer.tensors.get(name, NONE))

    def child(self, class_name: str, *args: Value, **kwargs: Value) -> TorchLayer:
        op = Op(OpSite(self.op.site.location, self.op.site.modes), f"torch.nn.{class_name}", args, kwargs)
        made = construct(op, args, {"device": self["device"], "dtype": self["dtype"], **kwargs})
        self.op.problems[:] = self.op.problems or op.problems
        return made

    def adopt(self, name: str, child: Value) -> None:
        adopt(self.layer, name, child)

    def add(self, name: str, shape: Shape, present: bool | None = True, *, buffer: bool = False) -> None:
        if not present:
            self.layer.tensors[name] = NONE if present is False else Unknown(f"`{name}` may be None")
            return
        self.layer.tensors[name] = Tensor(
            shape,
            chosen(self["dtype"], default_float(self.op)),
            device_of(self["device"], self.op.site.modes.default_device),
            not buffer,
            True,
            CONTIGUOUS,
            kind="tensor" if buffer else "parameter",
        )


def adopt(parent: TorchLayer, name: str, child: Value) -> None:
    """The parent holds the child's tensors, so that moving it moves them."""
    parent.settings[name] = child
    if isinstance(child, TorchLayer):
        parent.tensors.update({f"{name}.{key}": tensor for key, tensor in child.tensors.items()})
    elif not is_none(child):
        parent.tensors[f"{name}.weight"] = Unknown(f"`{name}` is not a built-in layer")


Builder = Callable[[Op, LayerSettings], None]


class LayerClass(NamedTuple):
    """In `defaults`, None marks a required argument."""

    defaults: Mapping[str, Value | None]
    build: Builder | None
    forward: Rule


LAYERS: dict[str, LayerClass] = {}
_SIZES = frozenset({
    "in_features", "out_features", "in_channels", "out_channels", "num_features", "num_embeddings",
    "embedding_dim", "input_size", "hidden_size", "embed_dim", "d_model", "dim_feedforward",
})  # fmt: skip


def layer(
    names: str, signature: str = "", build: Builder | None = None, package: str = "torch.nn"
) -> Callable[[Function], Function]:
    """Registers the decorated `forward`. The signature is separated by spaces: "size bias=True"."""
    defaults: dict[str, Value | None] = {}
    for name, _, default in (part.partition("=") for part in signature.split()):
        defaults[name] = lift(ast.literal_eval(default)) if default else None

    def register(forward: Function) -> Function:
        made = LayerClass(defaults, build, Rule(forward, context=2))
        LAYERS.update({f"{package}.{name}": made for name in names.split()})
        return forward

    return register


def _stamped(op: Op, value: Value, name: str, key: int | str) -> Value:
    """A size remembers the argument that set it, so that a message can point there."""
    if isinstance(value, Seq):
        return Seq(tuple(_stamped(op, item, name, key) for item in value.items), value.kind)
    if not isinstance(value, Int):
        return value
    literal = isinstance(value.dim.spelling, int)
    if value.dim.origin and not literal:
        return value
    location = op.site.locate(key) or op.site.location
    return Int(value.dim.at(SizeOrigin(location, f"is set here, as `{name}`", argument=name)))


def construct(op: Op, args: Sequence[Value], kwargs: Mapping[str, Value]) -> TorchLayer:
    declared = LAYERS[op.name]
    names = list(declared.defaults)
    made, given = TorchLayer(op.name, {}, {}), dict(zip(names, args, strict=False), **kwargs)
    for at, (name, value) in enumerate(zip(names, args, strict=False)):
        made.settings[name] = _stamped(op, value, name, at)
    for name, value in kwargs.items():
        made.settings[name] = _stamped(op, value, name, name)
    for name, default in declared.defaults.items():
        if name not in made.settings:
            made.settings[name] = default or Unknown(f"`{op.short_name}` is not given `{name}`")
    if declared.build:
        for name in _SIZES.intersection(made.settings):
            require_whole(op, given.get(name, NONE))
        try:
            declared.build(op, LayerSettings(op, made))
        except Unsure as unsure:
            made.tensors["weight"] = Unknown(str(unsure))
    return made


def run_forward(op: Op, called: TorchLayer, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Any:
    return LAYERS[called.name].forward.apply(op, args, kwargs, LayerSettings(op, called))


def defer(op: Op, s: LayerSettings) -> None:
    s.layer.tensors["weight"] = Unknown("a lazy layer makes its parameters when it is first called")


def materialize(s: LayerSettings, name: str, size: Dim) -> LayerSettings:
    """Turns a lazy layer into the ordinary one, with the size that its first input gives."""
    op = s.op
    settings = s.layer.settings | {name: Int(size.as_guess() if op.guessed else size)}
    made = construct(
        Op(OpSite(op.site.location, op.site.modes), op.name.replace("Lazy", ""), (), {}), (), settings
    )
    for tensor in made.tensors.values():
        if isinstance(tensor, Tensor):
            tensor.device = tensor.dtype = None  # the layer may have been moved while it had no tensors
    op.updated = made
    return LayerSettings(op, made)
