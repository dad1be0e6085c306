"""The dispatch mode of a replay. It sees every op, forward and backward, and tells `Provenance` about it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.structures import tensors_among, tensors_in
from tensorsight.nan.explain import derivatives, explain
from tensorsight.nan.explain.inheritance import Inheritance
from tensorsight.nan.explain.ops import OpCall, is_fill, title_in_source
from tensorsight.nan.explain.provenance import (
    KL,
    Forward,
    Kind,
    Origin,
    Provenance,
    Share,
    StorageKey,
    Suspect,
    Taint,
    TracedOp,
    first_index,
    non_finite,
    storage_key,
)
from tensorsight.nan.replay.errors import CommunicationError
from tensorsight.nan.replay.kernels import Kernels
from tensorsight.nan.replay.sandbox import Sandbox
from tensorsight.step.tape import Entry, meets_model
from tensorsight.step.traits import ASSERTS_FINITE
from tensorsight.trace.records import Phase

_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_dtensor")
_NAMED_BY_FRAME = ("nn/functional.py", "functional.py")
_CALLERS_OF_OPS = ("nn/modules/", "autograd/", "optim/", "distributions/", "jit/")
_UNNAMED = ("_", "multi_head", "fn", "<")


class OpTracer(torch_private.DispatchMode):
    def __init__(self, sandbox: Sandbox, boundary: CodeType, phase: Phase) -> None:
        """`boundary` is the code that runs each entry: the frames outside it are the replay's own."""
        super().__init__()
        self.kernels = Kernels(self.taint_of)
        self.provenance = Provenance(self.kernels.explain)
        self.entry: Entry
        self.modules: list[str] = []  # the names of those being called
        self.refused: list[Tensor] = []  # the inputs of the latest op that raised
        self.imports: dict[StorageKey | None, TracedOp] = {}  # where arrays and lists became tensors
        self.saw_unwritten_memory = self.poisons_unwritten_memory = False
        self.on_output: Callable[[Tensor], None] | None = None
        self.on_origin: Callable[[int, OpCall, Tensor], None] | None = None
        self.keeps: int | None = (
            None  # the order of a forward op that `on_origin` gets in place of its derivative
        )
        self._kept: OpCall | None = None
        self._sandbox, self._boundary, self._phase = sandbox, boundary, phase
        self._order = 0
        self._nodes: dict[int, TracedOp] = {}  # where each autograd node was made, by its number
        self._next_node = torch_private.next_node_number()
        self._last_site: TracedOp | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch would import its compiler, which takes seconds and 70 MB. A replay runs with it off."""
        return False

    def taint_of(self, tensor: Tensor) -> Taint | None:
        """What best explains the non-finite elements of a tensor, if it has any."""
        site = TracedOp(self.entry.name, self._phase, self.entry.stack, None, self.entry)
        suspects = self.provenance.suspects(tensor, 0, self._order, lambda: site)
        return min((suspect.taint for suspect in suspects), key=Taint.rank, default=None)

    def function_applied(self, cls: type, inputs: list[Tensor]) -> None:
        """A custom Function's node belongs to the line of its `apply`, not to the ops of its `forward`."""
        self._assign_nodes(None)
        self._nodes[self._next_node] = self._site(f"{cls.__name__}Backward", None)
        with torch_private.Unobserved():
            self.kernels.function_began(self._site(cls.__name__, None), inputs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace in _COLLECTIVES:
            self.refused = tensors_among(args, kwargs)
            raise CommunicationError("a replay ends where the step communicates with other ranks")
        if not hasattr(func, "overloadpacket") or func.namespace in ("profiler", "prim"):
            return func(*args, **kwargs)
        self._order += 1
        call = OpCall(func, args, kwargs)
        site = functools.cache(lambda: self._site(call.title, call))
        if torch_private.next_node_number() != self._next_node:
            makes_node = torch.is_grad_enabled() and any(item.requires_grad for item in call.inputs())
            self._assign_nodes(site() if makes_node else None)
            if makes_node and derivatives.can_fail(call.name):
                self._note_forward(call, site())
        # Under inference_mode, ops that only may return a view, such as `to` and `reshape`, arrive whole.
        if func.is_view and not call.name.startswith("lift_fresh") and not torch.is_inference_mode_enabled():
            return self._announced(func(*args, **kwargs))
        with torch_private.without_function_modes():
            self._protect(call)
            inputs = call.inputs()
            suspects = [
                suspect
                for operand, tensor in enumerate(inputs)
                for suspect in self.provenance.suspects(tensor, operand, self._order, site)
            ]
            call.keep_values()
            would_assert = (
                call.name in ASSERTS_FINITE
                and not inputs[0].is_cpu
                and any(item.operand == 0 for item in suspects)
            )
        try:
            if would_assert:  # it would kill the device's context, for the user's program too
                raise RuntimeError(f"{call.name} got values that are not finite")
            result = func(*args, **kwargs)
        except Exception:
            self.refused = inputs
            raise
        with torch_private.without_function_modes():
            if call.is_uninitialised and isinstance(result, Tensor) and measure.floats_of(result) is result:
                self.saw_unwritten_memory = True
                result.fill_(math.nan if self.poisons_unwritten_memory else 0)
            if call.is_allocation and isinstance(result, Tensor) and measure.floats_of(result) is result:
                # An op of torch's own derivative has the site of its forward line, which is not running.
                is_direct = site().is_direct and site().phase != "backward"
                if (is_direct and site().stack != self.entry.stack) or site().inside:
                    self.kernels.allocated(result, site())
            self._follow(call, site, inputs, suspects, tensors_in(result))
        return self._announced(result)

    def _note_forward(self, call: OpCall, site: TracedOp) -> None:
        # Operands of a kind that the rules did not foresee cost only the explanation.
        with contextlib.suppress(Exception), torch_private.without_function_modes():
            site.forward = Forward(self._order, call.operands(), None)
            title = (site.is_direct and site.stack and title_in_source(site.stack[0])) or site.op
            site.forward = site.forward._replace(hazard=derivatives.hazard_of(call, title))
        if self._order == self.keeps:
            self._kept = call

    def _announced(self, result: Any) -> Any:
        if self.on_output is not None:
            for tensor in tensors_in(result):
                self.on_output(tensor)
        return result

    def _protect(self, call: OpCall) -> None:
        for tensor in call.written:
            if storage_key(tensor) not in self.provenance.made_here:
                self._sandbox.before_write(tensor, is_reshaped=torch.Tag.inplace_view in call.op.tags)
        if isinstance(generator := call.arguments.get("generator"), torch.Generator):
            self._sandbox.callback(generator.set_state, generator.get_state())
        elif torch.Tag.nondeterministic_seeded in call.op.tags and _runs_on_cpu(call):
            self._sandbox.before_draw("cpu")

    def _follow(
        self,
        call: OpCall,
        site: Callable[[], TracedOp],
        inputs: list[Tensor],
        suspects: list[Suspect],
        results: list[Tensor],
    ) -> None:
        if call.name == "lift_fresh":  # a literal, or a NumPy array's memory: the values came from outside
            if results[0].dim() > 0:
                self.imports[storage_key(results[0])] = site()
                return
            inputs, suspects = [], []
        old = {storage_key(tensor) for tensor in inputs + call.written}
        new = [tensor for tensor in results if storage_key(tensor) not in old]
        if call.has_scratch_outputs and results and measure.is_finite(results[0]):
            self.provenance.ignored.update(
                storage_key(tensor)
                for tensor in new
                if tensor is not results[0] and not measure.is_finite(tensor)
            )
            new = [tensor for tensor in new if storage_key(tensor) not in self.provenance.ignored]
        for outputs in (new, call.written):
            for index, output in enumerate(outputs):
                if (single := call.narrow_to(index)) is call:
                    position = next((at for at, item in enumerate(results) if item is output), None)
                    shares = self._shares(call, site, output, suspects, position)
                else:
                    own = _every(suspects, index, len(outputs), len(inputs))
                    shares = self._shares(single, site, output, own, None)
                if shares and self._only_prepares_bad_data(shares):
                    self.provenance.forget(output)
                else:
                    self.provenance.record(output, shares, is_new=outputs is new)

    def _only_prepares_bad_data(self, shares: list[Share]) -> bool:
        """Bad data is described as the model gets it, and not as it was before slicing or stacking."""
        is_given = all(share.taint.origin.how == "external" for share in shares)
        return is_given and self._phase == "forward" and not self.entry.models and not meets_model(self.entry)

    def _shares(
        self,
        call: OpCall,
        site: Callable[[], TracedOp],
        output: Tensor,
        suspects: list[Suspect],
        position: int | None,
    ) -> list[Share]:
        shares, inheritance = [], Inheritance(call, suspects, position)
        for kind, where in non_finite(output):
            for earlier, part in inheritance.shares(kind, where):
                if earlier is None:
                    origin = self._origin(call, site(), output, kind, part)
                    origin.mask = next((item.taint.origin for item in suspects if item.kind != "nan"), None)
                    shares.append(Share(kind, Taint(origin, origin.site, None), part))
                else:
                    shares.append(Share(kind, Taint(earlier.origin, site(), earlier), part))
        return shares

    def _origin(self, call: OpCall, site: TracedOp, output: Tensor, kind: Kind, where: Tensor) -> Origin:
        if site.is_direct and site.stack and (title := title_in_source(site.stack[0])):
            site = dataclasses.replace(site, op=title)
        origin = Origin(self._order, site, "made", measure.examine(output), first_index(where))
        if (
            site.home != KL
            and call.asks_for(is_nan=kind == "nan")
            and (call.name != "scalar_tensor" or is_fill(site.op))
        ):
            origin.how = "deliberate"
            if kind != "-inf" and not (call.is_uninitialised or meets_model(site.entry)):
                origin.how = "external"  # the loop's own code marks data as missing
        origin.operands = (
            site.forward.operands if site.phase == "backward" and site.forward else call.operands()
        )
        origin.explanation = explain.explain(call, site, output, where)
        if self.on_origin is not None:
            self.on_origin(self._order, self._kept or call, output)
        return origin

    def _assign_nodes(self, site: TracedOp | None) -> None:
        """Autograd makes an op's node just before it, and those of an in-place op on a view just after."""
        end = torch_private.next_node_number()
        for number in range(self._next_node, end):
            owner = site if number == end - 1 and site else self._last_site or site
            if owner is not None:
                self._nodes.setdefault(number, owner)
        self._next_node, self._last_site = end, site or self._last_site

    def _site(self, title: str, call: OpCall | None) -> TracedOp:
        stack: list[frames.Instruction] = []
        parts, is_direct = set(), call is not None
        node = torch_private.running_node()
        for frame in frames.outward(sys._getframe(1), self._boundary):
            code = frame.f_code
            part = frames.torch_part(code.co_filename)
            if node is not None and part == "autograd/graph.py":
                break
            parts.add(part)
            is_direct &= bool(stack) or not (part or "").startswith(_CALLERS_OF_OPS)
            if frames.is_users(code.co_filename):
                stack.append((code, frame.f_lasti))
            elif call and not stack and part in _NAMED_BY_FRAME and not code.co_name.startswith(_UNNAMED):
                title = code.co_name
        module = self.modules[-1] if self.modules else None
        if node is None:
            whole = (*stack, *self.entry.stack)
            home = frames.torch_home(self._boundary) or self.entry.home
            title = "kl_divergence" if home == KL else title
            return TracedOp(title, self._phase, whole, module, self.entry, home=home, is_direct=is_direct)
        maker = self._nodes.get(torch_private.node_number(node))
        if maker is not None and "utils/checkpoint.py" in parts:  # a recomputation
            module = module or maker.module
            return TracedOp(title, "forward", (*stack, *maker.stack), module, maker.entry)
        if maker is None or (stack and "autograd/function.py" not in parts):  # a hook
            return TracedOp(
                title, "backward", (*stack, *self.entry.stack), module, self.entry, is_hook=bool(stack)
            )
        return dataclasses.replace(maker, phase="backward", inside=tuple(stack))


def _runs_on_cpu(call: OpCall) -> bool:
    tensors = tensors_in(list(call.arguments.values()))
    device = call.arguments.get("device") or (tensors[0].device if tensors else None)
    return device is None or device.type == "cpu"


def _every(suspects: list[Suspect], index: int, count: int, inputs: int) -> list[Suspect]:
    """Those at one index of each of a `_foreach` op's lists, and those of a trailing scalar tensor."""
    listed = inputs - inputs % count
    return [item for item in suspects if item.operand >= listed or item.operand % count == index]
