"""Runs a tape again, on stand-ins for every weight, buffer and input, under the tracer."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.backward import Backward, leaves_below
from tensorsight.capture.layers import PARALLEL, Layers
from tensorsight.capture.patches import Args, Finish, Kwargs, Listener, Patches
from tensorsight.capture.sampler import Sampler
from tensorsight.capture.structures import Rebuilder, tensors_in
from tensorsight.nan.explain.provenance import StorageKey, Taint, storage_key
from tensorsight.nan.replay.errors import Abandoned
from tensorsight.nan.replay.sandbox import Sandbox
from tensorsight.nan.replay.tracer import OpTracer
from tensorsight.nan.replay.wrappers import made_local
from tensorsight.step.counter import parameters_of
from tensorsight.step.events import Subscriber
from tensorsight.step.held import Held
from tensorsight.step.model_snapshot import ModelSnapshot, Part
from tensorsight.step.randomness import copy_of_generator, generator_types
from tensorsight.step.tape import Entry, Ref, Tape
from tensorsight.trace.records import Phase

TWIN_TOLERANCE = 2.0**-6  # two units in the last place of bfloat16: atomic sums differ from run to run
PLAIN_WEIGHT = 0.01  # stands in for a spoiled element. Zero would make NaNs of its own


class BackwardReachedError(BaseException):
    """Ends the replay of a function that holds a whole training step. The user's code must not catch it."""

    def __init__(self, losses: list[Tensor]) -> None:
        self.losses = losses


def require_replayable(layers: Layers, *, is_on: bool) -> None:
    """Raises Abandoned, with the reason, if no step of this run can be replayed."""
    if not is_on:
        raise Abandoned("replay is switched off")
    if torch_private.REPLAY in torch_private.missing.values():
        raise Abandoned("this version of torch cannot replay a step")
    if _has_cudnn_dropout(layers):
        raise Abandoned("a replay would reseed the dropout of cuDNN's RNNs, and so change the training")


def _has_cudnn_dropout(layers: Layers) -> bool:
    """Its state cannot be read, and begins anew whenever that of the device's generator is set."""
    modules = map(layers.module, range(len(layers)))
    recurrent = [
        item for item in modules if isinstance(item, nn.RNNBase) and item.dropout and item.num_layers > 1
    ]
    with torch_private.Unobserved():
        return any(torch.backends.cudnn.is_acceptable(next(item.parameters())) for item in recurrent)


class Replay(Listener):
    """Use it once, inside `running`."""

    tracer_class: Any = OpTracer

    def __init__(self, tape: Tape, layers: Layers, sampler: Sampler | None, phase: Phase) -> None:
        self.results: dict[Entry, list[Tensor]] = {}
        self.errors: dict[Entry, Exception] = {}
        self.externals: dict[StorageKey | None, Tensor] = {}  # the real tensor behind a stand-in's storage
        self.leaves: list[tuple[Tensor, Tensor]] = []  # each tensor that needs a gradient, and its stand-in
        self.wholes: dict[int, Tensor] = {}  # by the id of a sharded parameter
        self._ends_at_backward = False
        devices = {device for entry in tape.entries for device in entry.devices}
        self.sandbox = Sandbox(devices, self._has_made)
        self.tracer = self.tracer_class(self.sandbox, _invoke.__code__, phase)
        self._tape, self._layers, self._sampler = tape, layers, sampler
        self._thread = threading.get_ident()
        self._stand_ins: dict[int, Tensor] = {}  # by the id of the tensor or copy that they share data with
        self._stand_in_ids: set[int] = set()
        self._swapped: set[int] = set()
        self._healed: Tensor | None = None
        self._cut: list[Tensor] = []  # leaves that stand in for tensors whose history is not on the tape
        self._side_outputs: dict[int, tuple[Tensor, list[tuple[float, Tensor]]]] = {}  # twins, with distances

    @contextlib.contextmanager
    def running(self, patches: Patches, publish: Subscriber) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            publish.replay_began(undo)
            with (
                torch_private.only_modes(torch_private.users_modes()),
                patches.redirected(self),
                self.sandbox,
            ):
                yield

    def run_tape(self, last: Entry | None = None) -> None:
        """An entry that raises is noted in `errors`; one that needs its results then raises too."""
        entries = self._tape.entries
        with torch_private.without_function_modes():
            self._expect_side_outputs([*entries, last] if last else entries)
        for entry in entries:
            try:
                self._run(entry)
            except Exception as error:
                self.errors[entry] = error

    def arguments(self, entry: Entry) -> tuple[Args, Kwargs]:
        return Rebuilder((Ref, Held, *generator_types()), self._resolve)(entry.arguments, 8)

    def result(self, entry: Entry, position: int) -> Tensor:
        if entry in self.errors:
            raise self.errors[entry]
        return self.results[entry][position]

    def taint_of(self, tensor: Tensor) -> Taint | None:
        return self.tracer.taint_of(tensor)

    @property
    def last_inputs(self) -> list[Tensor]:
        """Of the op that raised, if one did."""
        return self.tracer.refused

    def run_backward(self, entry: Entry) -> list[tuple[Tensor, Tensor]]:
        """Each real parameter, and the gradient of its stand-in."""
        (losses, weights), _ = self.arguments(entry)
        leaves = leaves_below(losses)
        ours = {id(stand_in) for _, stand_in in self.leaves} | set(map(id, self._cut))
        made_here = self.tracer.provenance.made_here
        with torch.enable_grad():
            if all(id(leaf) in ours or storage_key(leaf) in made_here for leaf in leaves):
                self.traced(entry, torch.autograd.backward, (losses, weights), {})
                return [(real, stand_in.grad) for real, stand_in in self.leaves if stand_in.grad is not None]
            # The user's code reached a real parameter by another way, and its `.grad` must stay as it is.
            found = self.traced(entry, torch.autograd.grad, (losses, leaves, weights), {"allow_unused": True})
        real = {id(stand_in): tensor for tensor, stand_in in self.leaves}
        pairs = zip(leaves, found, strict=True)
        return [(real.get(id(leaf), leaf), gradient) for leaf, gradient in pairs if gradient is not None]

    def gradients_at_cuts(self) -> list[Tensor]:
        """After `run_backward`: what flowed on into graphs that were built out of sight, as under `vmap`."""
        return [leaf.grad for leaf in self._cut if leaf.grad is not None]

    def traced(self, entry: Entry, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        self.tracer.entry = entry
        self.tracer.modules.clear()
        with self.tracer:
            return self.sandbox.run(_invoke, function, args, kwargs)

    def heal(self, tensor: Tensor) -> None:
        """The replay will see this tensor without its non-finite elements, unless it has an earlier copy."""
        self._healed = tensor

    def stand_in(self, tensor: Tensor, copy: Tensor | None = None) -> Tensor:
        """Shares the data of the real tensor or of its copy, but not its gradient or its history."""
        source = tensor if copy is None else copy
        if id(source) in self._stand_ins:
            return self._stand_ins[id(source)]
        if id(tensor) in self.wholes:
            return self._whole_stand_in(tensor)
        if torch_private.has_own_dispatch(tensor):
            raise Abandoned(f"a step on {type(tensor).__name__} tensors cannot be replayed")
        if measure.is_freed(source):
            raise Abandoned("the memory of a weight or an input was freed before the step could be replayed")
        _, twins = self._side_outputs.get(id(tensor), (None, []))
        twins = [twin for twin in twins if type(twin[1].grad_fn) is type(tensor.grad_fn)] or twins
        if twins:
            return min(reversed(twins), key=lambda twin: twin[0])[1]
        stand_in = source.data
        if source is self._healed:
            stand_in = stand_in.nan_to_num(PLAIN_WEIGHT, PLAIN_WEIGHT, PLAIN_WEIGHT)
            self.tracer.provenance.made_here.add(storage_key(stand_in))  # so writes to it are not undone
        self.externals[storage_key(stand_in)] = tensor
        if type(tensor) is nn.Parameter:
            stand_in = nn.Parameter(stand_in, requires_grad=False)
        elif type(tensor) is not Tensor:
            stand_in = stand_in.as_subclass(type(tensor))
        vars(stand_in).update(vars(tensor))
        if tensor.requires_grad and not stand_in.is_inference():
            stand_in.requires_grad_()
            if tensor.is_leaf:
                self.leaves.append((tensor, stand_in))
                for hook in torch_private.gradient_hooks(tensor):
                    stand_in.register_hook(hook)
                stand_in.register_post_accumulate_grad_hook(_drop_finite_gradient)
            else:
                self._cut.append(stand_in)
                with torch.enable_grad():
                    stand_in = stand_in.clone()  # a leaf could not be changed in place
                self.externals[storage_key(stand_in)] = tensor
        self._stand_ins[id(source)] = stand_in
        self._stand_in_ids.add(id(stand_in))
        return stand_in

    def _has_made(self, tensor: Tensor) -> bool:
        return id(tensor) in self._stand_in_ids or storage_key(tensor) in self.tracer.provenance.made_here

    def _whole_stand_in(self, sharded: Tensor) -> Tensor:
        stand_in = self._stand_ins[id(sharded)] = nn.Parameter(
            self.wholes[id(sharded)], sharded.requires_grad
        )
        self.externals[storage_key(stand_in)] = sharded
        if sharded.requires_grad:
            self.leaves.append((sharded, stand_in))
        return stand_in

    def backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if (
            self._ends_at_backward
            and threading.get_ident() == self._thread
            and not torch_private.in_backward()
        ):
            raise BackwardReachedError(Backward.of_backward(args, kwargs).losses)
        return None

    def gradients_zeroed(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if threading.get_ident() == self._thread:
            owner = args[0]
            for parameter in owner.parameters() if isinstance(owner, nn.Module) else parameters_of(owner):
                self.sandbox.callback(setattr, parameter, "grad", parameter.grad)
        return None

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if threading.get_ident() != self._thread:
            return None
        sampler = None if torch_private.in_backward() else self._sampler
        sampled = sampler.module_called(args, kwargs) if sampler else None
        self.tracer.modules.append(self._layers.label_of(args[0]))

        def finish(result: Any, error: BaseException | None) -> None:
            self.tracer.modules.pop()
            if sampled is not None:
                sampled(result, error)

        return finish

    def function_applied(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if threading.get_ident() != self._thread:
            return None
        self.tracer.function_applied(args[0], tensors_in(args[1:]))
        return lambda result, error: self.tracer.kernels.function_ended()

    def _run(self, entry: Entry) -> None:
        with torch_private.without_function_modes():
            args, kwargs = self.arguments(entry)
            for state in entry.models:
                self._swap_in(state)
        function = entry.models[0].root if entry.function is None else entry.function
        if isinstance(function, nn.Module):
            function = torch_private.uncompiled(function)
        if function is None:
            raise ReferenceError("the model was deleted before the step could be replayed")
        if entry.randomness is not None:
            self.sandbox.rewind(entry.randomness)
        self._ends_at_backward = entry.ends_in_backward
        try:
            with entry.modes.entered():
                result = self.traced(entry, function, args, kwargs)
        except BackwardReachedError as reached:
            result = reached.losses
        finally:
            self._ends_at_backward = False
        self.results[entry] = tensors_in(args[0] if entry.returns_argument else result)

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, Held):
            return self.stand_in(value.tensor, value.copy)
        if isinstance(value, Ref):
            return self.result(*value)
        return copy_of_generator(value)

    def _swap_in(self, state: ModelSnapshot) -> None:
        rebuild = Rebuilder((Tensor, *generator_types()), functools.partial(self._member, state))
        for module, part in state.modules():
            if isinstance(module, PARALLEL):
                self.sandbox.swap_attributes(module, made_local(module, part.attributes))
            elif not isinstance(module, torch.jit.ScriptModule):
                self.sandbox.swap_attributes(
                    module, made_local(module, self._attributes(module, part, rebuild))
                )
                self._swapped.add(id(module))

    def _attributes(self, module: nn.Module, part: Part, rebuild: Rebuilder) -> dict[str, Any]:
        attributes = torch_private.with_members(part.attributes, part.parameters, part.buffers)
        attributes = {name: rebuild(value, 3) for name, value in attributes.items()}
        if id(module) not in self._swapped:
            return attributes
        # A second call goes on from the buffers and recurrent state that the replay of the first left.
        for name, value in part.attributes.items():
            carried = [item for item in tensors_in(value) if not (item.is_leaf or self._tape.ref_of(item))]
            if carried and name in vars(module) and value is not torch_private.own_members(module)[1]:
                attributes[name] = vars(module)[name]
        return torch_private.with_members(
            attributes, rebuild(part.parameters), torch_private.own_members(module)[2]
        )

    def _member(self, state: ModelSnapshot, value: Any) -> Any:
        copy = state.copies.get(id(value))
        if not isinstance(value, Tensor):
            return copy_of_generator(value if copy is None else copy)
        ref = self._tape.ref_of(value)
        if ref is not None and ref.entry in self.results:
            return self._resolve(ref)
        return self.stand_in(value, copy)

    def _expect_side_outputs(self, entries: list[Entry]) -> None:
        """A tensor can leave a module by an attribute or a hook. Its twin is known by its values."""
        held = (item.tensor for entry in entries for item in entry.held)
        self._side_outputs = {
            id(item): (item, []) for item in held if item.grad_fn and measure.is_dense(item)
        }
        if self._side_outputs:
            self.tracer.on_output = self._match_side_output

    def _match_side_output(self, output: Tensor) -> None:
        if not self.tracer.entry.models or not measure.is_dense(output) or torch_private.in_backward():
            return
        for real, twins in self._side_outputs.values():
            is_alike = (real.shape, real.dtype, real.device) == (output.shape, output.dtype, output.device)
            if is_alike and (distance := _distance(real, output)) <= TWIN_TOLERANCE:
                twins.append((distance, output))


def _distance(real: Tensor, other: Tensor) -> float:
    """The greatest difference, as a share of the greatest element. Infinite if other ones are finite."""
    with torch_private.Unobserved():
        if measure.floats_of(real) is not real:
            return 0.0 if torch.equal(real, other) else math.inf
        if not torch.equal(real.isfinite(), other.isfinite()):
            return math.inf
        real, other = real.nan_to_num(0, 0, 0), other.nan_to_num(0, 0, 0)
        return float((real - other).abs_().max()) / (float(real.abs_().max()) or 1.0)


def _drop_finite_gradient(stand_in: Tensor) -> None:
    """The real gradients are still there, and a second set might not fit beside them."""
    with torch_private.Unobserved():
        if (
            stand_in.grad is not None
            and stand_in.numel() > measure.PIECE_ELEMENTS
            and measure.is_finite(stand_in.grad)
        ):
            stand_in.grad = None


def _invoke(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    return function(*args, **kwargs)
