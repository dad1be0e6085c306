"""Puts the ops that run outside modules on a tape, with a function mode.

The mode is off inside modules, where it would cost time and turn off attention's fast path. From a model call
to the backward it records every op. In the gaps after a backward and after an update it records only what
touches weights and gradients, and ops such as `div` and `log` with what follows from them. It leaves a gap
alone for good if the first steps had nothing of the kind there.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.structures import tensors_among, tensors_in
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step.counter import StepCounter
from tensorsight.step.events import Subscriber
from tensorsight.step.fast_path import FastPath
from tensorsight.step.held import Held
from tensorsight.step.modes import Modes
from tensorsight.step.outputs import probe_outputs
from tensorsight.step.passes import Passes
from tensorsight.step.randomness import Randomness
from tensorsight.step.tape import Entry, Tape
from tensorsight.step.traits import COLLECTIVE, INSPECTIONS, Traits, traits_of
from tensorsight.torch_private import without_function_modes

Stage = Literal["start", "forward", "after backward", "after update"]

TRIAL_STEPS = 3
MAX_OPS = 20_000  # in a row without a model call or a backward: this is not a training step
SMALL_INPUT_BYTES = 1 << 20
MAX_EDIT_BYTES = 8 << 20

_device_of = operator.attrgetter("device")
_TORCHS_OWN_UPDATES = ("nn/utils/", "amp/", "optim/", "utils/", "nn/modules/")


class Recorder(TorchFunctionMode):
    """Records while `stage` is set, between `resume` and `pause`, and only if `is_wanted`."""

    def __init__(
        self, tape: Tape, steps: StepCounter, passes: Passes, publish: Subscriber, guarded: Callable[..., Any]
    ) -> None:
        self.tape = tape
        self.edits = Tape()  # what the user's own code does to weights and gradients
        self.fast_path = FastPath(self.tape, steps, self._written_out)
        self.is_wanted = False  # whether a replay may be asked for
        self.stage: Stage | None = None
        self._steps, self._passes, self._publish, self._guarded = steps, passes, publish, guarded
        self._thread = self._ops = self._calls = self._holds = 0
        self._held_stage: Stage | None = None
        self.is_handling = False  # inside an op that torch has handed to the mode
        self._saw_transform = False  # such as `vmap`, whose results have a history that is not on the tape
        self._gradients: WeakIdMap[bool] = WeakIdMap()
        self._busy_gaps: set[Stage | None] = {"start", "forward"}
        self._costly_gaps: set[Stage | None] = set()  # their edits are too large to copy on every step

    def resume(self, stage: Stage) -> None:
        if self._holds:
            self._held_stage = stage
            return
        if not (self.is_wanted and (stage in self._busy_gaps or self._is_on_trial(stage))):
            self.pause()
            return
        self.stage, self._thread, self._ops = stage, threading.get_ident(), 0
        if not self.is_handling:
            torch_private.insert_mode(self)

    def _is_on_trial(self, gap: Stage) -> bool:
        is_early = self._steps.current <= TRIAL_STEPS or not self._steps.has_optimizer
        return is_early and gap not in self._costly_gaps

    def is_idle(self) -> bool:
        """Whether it holds nothing, and stays off from a backward to the next model call."""
        gaps: tuple[Stage, ...] = "after backward", "after update"
        is_busy = any(gap in self._busy_gaps or self._is_on_trial(gap) for gap in gaps)
        return not (is_busy or self._holds or self.tape.entries or self.edits.entries or self.fast_path.notes)

    def pause(self) -> None:
        self.stage = None
        if torch_private.mode_count():
            self.leave_thread()

    def close(self) -> None:
        self.is_wanted = False
        self.pause()
        self.fast_path.forget()
        self.tape.clear()
        self.edits.clear()

    def hold(self) -> None:
        """Stay off until `release`: compiled code would be compiled again for the mode, and again without."""
        self._held_stage = self._held_stage if self._holds else self.stage
        self._holds += 1
        self.pause()

    def release(self) -> None:
        self._holds -= 1
        if not self._holds and self._held_stage is not None:
            self.resume(self._held_stage)

    def leave_thread(self) -> None:
        """torch takes a mode off the stack for a call that it hands to it, so it may have to go later."""
        torch_private.remove_mode(self)

    def suspend(self) -> Finish | None:
        """Pause until the result is called."""
        stage = self.stage
        if stage is None or self.is_handling or threading.get_ident() != self._thread:
            return None
        self.pause()
        return lambda result, error: self.resume(stage)

    def before_assert(self, args: Args, kwargs: Kwargs) -> None:
        """Before an op whose check of its first argument would leave no device to replay the step on."""
        tensor = args[0] if args else kwargs.get("input")
        if isinstance(tensor, Tensor) and self._passes.is_asserted_on(tensor):
            self.fast_path.write_out()
            self._publish.assert_ahead(tensor)

    def note_gradients(self, gradients: list[Tensor]) -> None:
        for gradient in gradients:
            self._gradients.set(gradient, True)

    def capture_call(self, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        """For a module or a custom Function, which may overwrite its inputs and draw from any generator.

        Call it inside `without_function_modes`.
        """
        self._calls += 1
        copies_all = self.tape.saw_overwrite or self._calls <= TRIAL_STEPS

        def copies(held: Held) -> bool:
            if not self.is_wanted or not held.batch_bytes:
                return False
            return copies_all or held.batch_bytes <= SMALL_INPUT_BYTES or held.version is None

        self.tape.capture(entry, args, kwargs, copies)
        for model in entry.models:
            if not entry.devices.issuperset(devices := set(map(_device_of, model.parameters))):
                entry.devices |= devices
        if self.is_wanted:
            entry.randomness = Randomness(entry.devices, python=True)
        entry.modes = Modes.now(entry.devices)

    @torch_private.never_compiled
    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        kwargs = kwargs or {}
        if (
            is_dynamo_compiling()
            or self.stage is None
            or self.is_handling
            or threading.get_ident() != self._thread
        ):
            return func(*args, **kwargs)
        finish, self.is_handling = None, True
        try:
            try:
                finish = self._guarded(self._begin, func, args, kwargs)
                result = func(*args, **kwargs)
            except BaseException as error:
                if finish is not None:
                    self._guarded(finish, None, error)
                frames.hide_our_frames(error)
                raise
            if finish is not None:
                self._guarded(finish, result, None)
            return result
        finally:
            self.is_handling = False

    def _begin(self, function: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        self._ops += 1
        if self._ops > MAX_OPS:
            self.stage = None
            return None
        traits = traits_of(function)
        if traits is None:
            return None
        if torch_private.is_transformed():
            self._saw_transform = True
            return None
        if traits.asserts_finite:
            self.before_assert(args, kwargs)
        if self.fast_path.notes:
            if (noted := self.fast_path.op_began(function, args, kwargs)) is not None:
                return noted
            self.fast_path.write_out()
        if traits is COLLECTIVE:
            with without_function_modes():
                self.tape.note_received(tensors_in(args[:1]), self._steps.current)
            return None
        if self.stage != "forward" and _is_called_by_torch():
            return None
        if traits.name == ".grad" and self.stage in ("start", "forward"):
            return None
        if traits.name == ".grad" and not traits.in_place:
            return lambda result, error: self.note_gradients(tensors_in(result))
        inputs = tensors_among(args, kwargs)
        if not inputs:
            return None
        if traits.name == "register_hook" and inputs[0].is_leaf:  # its stand-in gets its hooks anyway
            return None
        if traits.name in INSPECTIONS:
            with without_function_modes():
                is_remote = not inputs[0].is_cpu
                is_loss = self.stage == "forward" and inputs[0].requires_grad
            if is_loss:
                self._passes.saw_loss(inputs[0], is_read=True)
            if not traits.name.startswith("is"):
                return (lambda result, error: self._passes.saw_value(result)) if is_remote else None
        grad_enabled = torch.is_grad_enabled()
        with without_function_modes():
            tape = self._tape_for(traits, inputs, grad_enabled)
            if tape is None:
                return None
            written = tensors_in(args[0]) if args and (traits.in_place or kwargs.get("inplace")) else []
            if "out" in kwargs:
                written += tensors_in(kwargs["out"])
            entry = Entry(
                traits.name, self._steps.of_last_backward if tape is self.edits else self._steps.current
            )
            entry.function, entry.is_in_place = function, bool(written)
            entry.first_node = torch_private.next_node_number()
            if args and type(args[-1]) is float and math.isinf(args[-1]):
                entry.home = frames.torch_home()
            if tape is self.edits:
                tape.capture(entry, args, kwargs, lambda held: True)
                self._note_edit(entry, written)
            else:
                tape.capture(entry, args, kwargs, lambda held: _is_among(held, written))
            if traits.is_random:
                entry.randomness = Randomness(entry.devices, python=False)
        entry.modes = Modes.now(entry.devices)
        return functools.partial(self._finish, tape, entry, traits, written)

    def _tape_for(self, traits: Traits, inputs: list[Tensor], grad_enabled: bool) -> Tape | None:
        if self.stage == "forward":
            if traits.in_place and isinstance(inputs[0], nn.Parameter):
                self._publish.weight_overwritten(traits.name, inputs[0])
                return None
            return self.tape
        if grad_enabled and traits.name not in (".data", ".grad", "detach"):
            graphs = (item for item in inputs if item.requires_grad)
            if any(item.is_leaf or self._saw_transform or self.tape.ref_of(item) for item in graphs):
                self._busy_gaps.add(self.stage)
                return self.tape
            if any(self.tape.ref_of(tensor) for tensor in inputs):
                return self.tape
        if self.stage == "start":
            return None
        if any(map(self._is_weight_or_gradient, inputs)):
            return self.edits
        if traits.is_risky and inputs[0].dim() and not frames.is_in_data_loader():
            self._busy_gaps.add(self.stage)
            return self.tape
        return self.tape if any(map(self.tape.ref_of, inputs)) else None

    def _is_weight_or_gradient(self, tensor: Tensor) -> bool:
        is_weight = tensor.is_leaf if tensor.requires_grad else type(tensor) is nn.Parameter
        return bool(is_weight or self._gradients.get(tensor) or self.edits.ref_of(tensor))

    def _note_edit(self, entry: Entry, written: list[Tensor]) -> None:
        is_zeroing = entry.name == "zero_" or (
            entry.name == ".grad" and len(entry.held) + len(entry.refs) < 2
        )
        entry.writes = not is_zeroing and any(map(self._is_weight_or_gradient, written))
        if entry.writes:
            self._busy_gaps.add(self.stage)
        if self.edits.copied_bytes > MAX_EDIT_BYTES:
            self._busy_gaps.discard(self.stage)
            self._costly_gaps.add(self.stage)
            self.stage = None

    def _finish(
        self,
        tape: Tape,
        entry: Entry,
        traits: Traits,
        written: list[Tensor],
        result: Any,
        error: BaseException | None,
    ) -> None:
        result = None if traits.name == "register_hook" else result
        entry.failed, entry.returns_argument = error is not None, result is None
        with without_function_modes():
            outputs = written if result is None else tensors_in(result)
            if not outputs and not entry.failed:
                return
            tape.append(entry, [] if entry.failed else outputs)
            for tensor in written:  # what is computed from the whole tensor later depends on this write
                if (base := torch_private.view_base(tensor)) is not None and (ref := tape.ref_of(base)):
                    ref.entry.add_writer(entry)
            is_at_loss = (
                not entry.differentiable and entry.stack[:1] and entry.stack[0] in self._passes.loss_sites
            )
            is_loss = (traits.is_loss or is_at_loss) and not entry.failed and not outputs[0].dim()
        if tape is self.tape and not entry.failed:
            if is_loss:
                self._passes.saw_loss(outputs[0], is_read=False)
            self._passes.prune_if_due()

    def _written_out(self, entry: Entry, results: list[Tensor]) -> None:
        if entry.is_call and (root := entry.models[0].root) is not None:
            with without_function_modes():
                probe_outputs(entry, root, results, scalars_only=entry.differentiable and root.training)
        elif results and (traits := traits_of(entry.function)) and traits.is_loss:
            self._passes.saw_loss(results[0], is_read=False)


def _is_among(held: Held, written: list[Tensor]) -> bool:
    return bool(written and held.batch_bytes) and any(held.tensor is other for other in written)


def _is_called_by_torch() -> bool:
    """Gradient clipping, unscaling and `zero_grad` are not the user's edits."""
    for frame in frames.outward(sys._getframe(1)):
        if not frames.is_ours(frame.f_code.co_filename):
            part = frames.torch_part(frame.f_code.co_filename)
            if part is None or part.startswith(_TORCHS_OWN_UPDATES):
                return part is not None
    return False
