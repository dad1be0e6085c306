"""Explains "modified by an inplace operation": the line that wrote, and the op that needed the old value."""

from __future__ import annotations

import ast
import dataclasses
import re
from typing import Any

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.backward import nodes_below
from tensorsight.capture.expressions import expression_at
from tensorsight.capture.layers import Layers
from tensorsight.crash.recent import RecentWrites, address_of
from tensorsight.crash.rerun import Modified, Overwrite, title_of
from tensorsight.crash.scene import Scene
from tensorsight.nan.explain.provenance import TracedOp
from tensorsight.trace.records import Clue, Crash

ABOUT_IN_PLACE = re.compile(r"modified by an inplace operation")

_NODE_TITLES = {"addmm": "linear", "mm": "matmul", "bmm": "matmul", "mkldnn_rnn_layer": "lstm"}


class StaleTensor:
    """The tensor that was written to, and the autograd node that had saved it, in the real graph."""

    def __init__(self, scene: Scene, layers: Layers) -> None:
        self._scene, self._layers, self._modified = scene, layers, Modified.parse(scene.message)
        self.node: Any = None
        self.tensor: Tensor | None = None
        nodes = nodes_below(scene.backward_roots()) if self._modified else []
        for node in sorted(nodes, key=torch_private.node_number, reverse=True):  # as the engine takes them
            if self._modified and Modified.parse(torch_private.unpacking_error(node)) == self._modified:
                found = {address_of(item): item for item in self._modified.among(node)}
                self.node, self.tensor = node, found.popitem()[1] if len(found) == 1 else None
                break
        self.owner, self.name, self.tensor = self._identify()

    def _identify(self) -> tuple[int | None, str, Tensor | None]:
        """The layer whose weight or buffer it is, its name, and the tensor of that name.

        An op may have saved a view of a weight, as `linear` does. Any other tensor takes the name of a
        variable only if that has its shape.
        """
        if self.tensor is None or address_of(self.tensor) is None:
            return None, "", self.tensor
        saved = self.tensor
        for layer in range(len(self._layers)):
            if (module := self._layers.module(layer)) is not None:
                _, parameters, buffers = torch_private.own_members(module)
                for name, item in (*parameters.items(), *buffers.items()):
                    if item is not None and _begins_in(saved, item):
                        return layer, f"{self._layers.label(layer)}.{name}", item
        alike = (pair for pair in self._scene.named if _begins_in(saved, pair[1]))
        return None, *next((pair for pair in alike if pair[1].shape == saved.shape), ("", saved))

    def described(self, crash: Crash) -> Crash:
        """The report as far as the graph alone tells it, on the line of the backward."""
        reader = _title_of_node(self.node) if self.node else "an op"
        cause = f"{self.name or 'a tensor'} was changed in place after {reader} had saved it for its gradient"
        operands = () if self.tensor is None else (measure.describe(self.tensor, self.name or "saved"),)
        fix = (
            "" if self.owner is None else "look for a write to it between the forward pass and this backward"
        )
        return dataclasses.replace(crash, cause=cause, fix=fix, operands=operands)

    def by_update(self, crash: Crash, history: RecentWrites) -> Crash | None:
        """The report, if the tensor is a weight that an optimizer or the user's own update has changed."""
        if self.tensor is None or self._modified is None:
            return None
        if (write := history.write_to(self.tensor, self._modified.expected)) is None:
            return None
        layer = None if self.owner is None else self._layers.label(self.owner)
        reader = _title_of_node(self.node) + (f" in {layer}" if layer else "")
        called = None if self.owner is None else self._layers[self.owner].called
        moved = _moved_to(crash, write.stack, self._layers, None, Clue("needed by", reader, called))
        return dataclasses.replace(
            moved,
            op=write.name,
            cause=f"{write.name} changed {self.name or 'a weight'} between the forward pass that used it and "
            "this backward pass",
            fix="run every backward before the update, or run the forward again after it; "
            "detach any state from earlier steps, and what this loss is not meant to train",
        )

    def by_op(self, crash: Crash, found: Overwrite) -> Crash:
        """The report for a write that a replay has seen."""
        writer, reader = found.writer, found.reader
        written, target, fix = _write_at(writer)
        needer = title_of(reader) + (f" in {reader.module}" if reader.module else "")
        clue = Clue("needed by", needer, frames.innermost(reader.stack))
        role = "result" if found.is_result else "input"
        name = target or (self.name if self.owner is not None else "")
        subject = (
            f"{name}, the {role} of {title_of(reader)}," if name else f"the {role} of {title_of(reader)}"
        )
        return dataclasses.replace(
            _moved_to(crash, writer.stack, self._layers, writer.module, clue),
            op=written,
            cause=f"{subject} is needed for that op's gradient, but {written} wrote over it",
            fix=fix,
        )


def _begins_in(view: Tensor, tensor: Tensor) -> bool:
    """Sharing a storage is not enough, since the weights of an RNN on a GPU all lie in one."""
    if address_of(view) != address_of(tensor):
        return False
    is_dense = measure.is_dense(view) and measure.is_dense(tensor)
    return not is_dense or 0 <= view.data_ptr() - tensor.data_ptr() < tensor.nbytes


def _moved_to(crash: Crash, stack: frames.Stack, layers: Layers, layer: str | None, needed: Clue) -> Crash:
    module, label = layers.name_and_label(layer)
    return dataclasses.replace(
        crash,
        location=frames.innermost(stack) or crash.location,
        stack=frames.locations(stack),
        module=module,
        label=label,
        clues=(needed, Clue("raised", "", crash.location)),
    )


def _write_at(site: TracedOp) -> tuple[str, str, str]:
    """The write as its line spells it, the name of the tensor there, and a fix."""
    node = expression_at(*site.stack[0]) if site.stack else None
    if not site.is_direct:  # inside one of torch's layers
        is_optional = site.op.startswith(("relu", "leaky_relu", "elu", "selu", "silu", "hard", "dropout"))
        return site.op, "", "build that layer with inplace=False" if is_optional else ""
    if isinstance(node, ast.AugAssign) and not isinstance(node.target, ast.Subscript):
        name, plain = ast.unparse(node.target), ast.unparse(ast.BinOp(node.target, node.op, node.value))
        symbol = ast.unparse(node).removeprefix(name).split()[0]
        return symbol, name, f"write `{name} = {plain}`"
    target = node.target if isinstance(node, ast.AugAssign) else node
    if isinstance(target, ast.Subscript):
        name = ast.unparse(target.value)
        return "item assignment", name, f"write into `{name}.clone()`, or join the parts with torch.stack"
    if isinstance(node, ast.Call) and any(item.arg == "inplace" for item in node.keywords):
        return title_of(site), ast.unparse(node.args[0]) if node.args else "", "pass inplace=False"
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr.endswith("_"):
        method, owner = node.func.attr, node.func.value
        name = ast.unparse(owner) if isinstance(owner, ast.Name) and owner.id not in ("torch", "F") else ""
        has_twin = hasattr(Tensor, method[:-1])
        return method, name, f"use the result of `{method[:-1]}`" if has_twin else "write into a clone"
    return title_of(site), "", "write into a clone"


def _title_of_node(node: Any) -> str:
    """`layer_norm` for NativeLayerNormBackward0. A custom Function keeps its name."""
    name = re.sub(r"^Native|Backward\d+$", "", node.name())
    if name.endswith("Backward"):
        return name.removesuffix("Backward")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return _NODE_TITLES.get(name, name)
