"""Replays the step that raised, to see what its traceback cannot show.

That is the arguments of the call that failed, and which op wrote to a tensor that the backward pass needed.
Nothing of a replay counts unless it raises the same error at the same instruction.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

from tensorsight import torch_private
from tensorsight.capture import frames, signals
from tensorsight.capture.backward import nodes_below
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs, Patches
from tensorsight.capture.structures import tensors_in
from tensorsight.nan.explain.ops import OpCall, title_in_source
from tensorsight.nan.explain.provenance import StorageKey, Suspect, TracedOp, storage_key
from tensorsight.nan.replay.errors import Abandoned
from tensorsight.nan.replay.replay import Replay, require_replayable
from tensorsight.nan.replay.tracer import OpTracer
from tensorsight.step.events import Subscriber
from tensorsight.step.tape import Entry, Tape

MAX_SECONDS = 60.0  # the user is waiting for a program that has already failed

_VERSIONS = re.compile(r"is at version (\d+); expected version (\d+)")
_MODIFIED = re.compile(r"inplace operation: \[\S+ \[([\d, ]*)\]\]")


class Modified(NamedTuple):
    """What torch says of a tensor that was changed after an op had saved it."""

    shape: tuple[int, ...]
    version: int
    expected: int

    @classmethod
    def parse(cls, message: str) -> Modified | None:
        shape, versions = _MODIFIED.search(message), _VERSIONS.search(message)
        if shape is None or versions is None:
            return None
        return cls(tuple(map(int, re.findall(r"\d+", shape[1]))), int(versions[1]), int(versions[2]))

    def among(self, node: Any) -> list[Tensor]:
        """Those of a node's saved tensors that fit."""
        saved = [item.data for item in torch_private.saved_by(node) if item.unpack_hook is None]
        return [
            item
            for item in saved
            if item is not None and (item.shape, torch_private.version(item)) == (self.shape, self.version)
        ]


class Overwrite(NamedTuple):
    writer: TracedOp
    reader: TracedOp  # the forward op whose derivative needed the tensor
    is_result: bool  # of that op; else one of its inputs


class _Op(NamedTuple):
    site: TracedOp
    inputs: set[StorageKey | None]
    outputs: set[StorageKey | None]
    written: dict[StorageKey | None, int | None]  # with their versions before


class _WriteTracer(OpTracer):
    """Also lists the ops, with the memory that each reads and writes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ops: list[_Op] = []
        self._deadline = time.monotonic() + MAX_SECONDS

    def maker_of(self, node: Any) -> TracedOp | None:
        return self._nodes.get(torch_private.node_number(node))

    def _follow(
        self,
        call: OpCall,
        site: Callable[[], TracedOp],
        inputs: list[Tensor],
        suspects: list[Suspect],
        results: list[Tensor],
    ) -> None:
        if time.monotonic() > self._deadline:
            raise Abandoned("the replay took too long")
        super()._follow(call, site, inputs, suspects, results)
        read, made = set(map(storage_key, inputs)), set(map(storage_key, results))
        written = {storage_key(item): torch_private.version(item) for item in call.written}
        self.ops.append(_Op(site(), read, made, written))


class _CallWatcher(TorchFunctionMode):
    def __init__(self) -> None:
        self.failed: dict[int, tuple[Exception, str, Args, Kwargs]] = {}  # by the id of the error

    def __torch_function__(self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except Exception as error:
            self.failed[id(error)] = error, getattr(func, "__name__", ""), args, kwargs or {}
            raise


class CrashReplay(Replay):
    """Call `reproduce` once, and then ask what it saw."""

    tracer: _WriteTracer
    tracer_class = _WriteTracer

    def __init__(self, tape: Tape, layers: Layers) -> None:
        super().__init__(tape, layers, None, "forward")
        self._watcher = _CallWatcher()
        self._entered: Any = None  # the latest autograd node to begin
        self._error: Exception | None = None

    def reproduce(self, real: BaseException, patches: Patches, publish: Subscriber, *, is_on: bool) -> None:
        """Raises Abandoned, with the reason, unless the error comes again."""
        backward, entries = self._tape.raised_in_backward, self._tape.entries
        require_replayable(self._layers, is_on=is_on)
        if backward is None and not (entries and entries[-1].failed):
            raise Abandoned("it was raised outside the recorded step")
        with signals.held(), self.running(patches, publish):
            self.run_tape(backward)
            if backward is None:
                self._error = self.errors.get(entries[-1])
            else:
                try:
                    self.run_backward(backward)
                except Exception as error:
                    self._error = error
        if self._error is None or not _is_same(self._error, real):
            raise Abandoned("a replay of the step did not raise it again")

    def failed_call(self) -> tuple[str, Args, Kwargs] | None:
        """The name and the arguments of the torch function that raised."""
        found = self._watcher.failed.get(id(self._error))
        return found[1:] if found else None

    def overwrite(self) -> Overwrite | None:
        """The first write to the tensor since the op that needed it had saved it."""
        modified, node, ops = Modified.parse(str(self._error)), self._entered, self.tracer.ops
        if modified is None or node is None or (reader := self.tracer.maker_of(node)) is None:
            return None
        start = next((at for at, op in enumerate(ops) if op.site is reader), None)
        keys = set(map(storage_key, modified.among(node)))
        if not keys and start is not None:  # the node of a write into a view hides what it has saved
            keys = {*ops[start].inputs, *ops[start].outputs}
        for op in ops[start:]:
            for key in keys - {None}:
                if op.written.get(key) == modified.expected:
                    is_result = start is not None and key in ops[start].outputs and op is not ops[start]
                    return Overwrite(op.site, reader, is_result)
        return None

    def traced(self, entry: Entry, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        with contextlib.nullcontext() if entry is self._tape.raised_in_backward else self._watcher:
            return super().traced(entry, function, args, kwargs)

    def backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        self.grad_called(args, kwargs)
        return super().backward_called(args, kwargs)

    def grad_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        roots = tensors_in(args[0] if args else kwargs.get("outputs", kwargs.get("tensors")))
        with torch_private.without_function_modes():
            for node in nodes_below(roots):
                hook = node.register_prehook(lambda _, node=node: setattr(self, "_entered", node))
                self.sandbox.callback(hook.remove)
        return None


def title_of(site: TracedOp) -> str:
    """An op as its line calls it."""
    return (site.is_direct and bool(site.stack) and title_in_source(site.stack[0])) or site.op


def _is_same(again: Exception, real: BaseException) -> bool:
    """Stand-ins count their versions from 0, and an op outside modules is replayed without its line."""
    if Modified.parse(str(real)):
        return _MODIFIED.findall(str(again)) == _MODIFIED.findall(str(real))
    is_elsewhere = frames.stack_of(again)[:1] not in ((), frames.stack_of(real)[:1])
    return type(again) is type(real) and str(again) == str(real) and not is_elsewhere
