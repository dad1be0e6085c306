"""Gives a rank the whole weights of a model that FSDP2 has sharded, so that it can replay a step alone.

The shards travel as files in the run's folder. No collective is involved, so a rank that is slow, ahead or
dead costs a timeout and never a hang. A rank that has no alarm of its own answers from a thread, because its
training may by then be waiting for the rank that asks.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.nan.replay.errors import Abandoned
from tensorsight.torch_private import Unobserved
from tensorsight.trace.writer import TraceWriter

MAX_BYTES = 4 << 30
POLL_SECONDS, RANKS_PER_POLL = 0.2, 8
WAIT_SECONDS, SLOWEST_BYTES_PER_SECOND = 10.0, 50e6


class Shards:
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._met: WeakIdMap[bool] = WeakIdMap()
        self._parameters: dict[str, tuple[Weak[Any], torch.dtype | None]] = {}
        self._held: WeakIdMap[dict[str, Weak[Any]]] = WeakIdMap()
        self._bytes = 0
        self._offered: set[int] = set()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def meet(self, root: nn.Module, name: str) -> bool:
        """Whether a model is sharded. Ask before a call: at the first, every weight is still in shards."""
        if "torch.distributed.fsdp" not in sys.modules:
            return False
        if (is_sharded := self._met.get(root)) is None:
            is_sharded = any(map(torch_private.sharding_of, root.modules()))
            self._met.set(root, is_sharded)
            if is_sharded:
                self._add(root, name)
        return is_sharded

    def held_by(self, module: nn.Module) -> dict[str, Tensor]:
        """Its sharded parameters. After a call with no backward, FSDP leaves gathered ones in place."""
        references = self._held.get(module) or {}
        return {name: item for name, reference in references.items() if (item := reference()) is not None}

    def _add(self, root: nn.Module, name: str) -> None:
        for path, module in root.named_modules(prefix=name):  # inner policies come later, and win
            own = module.named_parameters(recurse=False, remove_duplicate=False)
            sharded = {key: Weak(item) for key, item in own if torch_private.local_part(item) is not None}
            self._held.set(module, {**sharded, **(self._held.get(module) or {})})
            if (state := torch_private.sharding_of(module)) is not None:
                for key, parameter in module.named_parameters(prefix=path):
                    if torch_private.local_part(parameter) is not None:
                        self._parameters[key] = Weak(parameter), torch_private.compute_dtype(state)
        self._bytes = sum(item.numel() * item.element_size() for _, item, _ in self._alive())
        if self._parameters and self._thread is None:
            self._thread = threading.Thread(target=self._answer, name="tensorsight-shards", daemon=True)
            self._thread.start()

    def offer(self, step: int) -> None:
        """Before the weights change."""
        with self._lock, contextlib.suppress(OSError, RuntimeError), Unobserved():
            if step in self._offered or not 0 < self._bytes <= MAX_BYTES:
                return
            self._offered.add(step)
            path = self._path("shard", step)
            path.parent.mkdir(exist_ok=True)
            parts = {key: torch_private.local_part(item) for key, item, _ in self._alive()}
            copies = {key: on_host(part) for key, part in parts.items() if part is not None}
            torch.save(copies, path.with_suffix(".draft"))
            path.with_suffix(".draft").replace(path)

    def gather(self, step: int) -> dict[int, Tensor]:
        """Each weight as the model computes with it, by the id of the sharded parameter."""
        if not self._bytes:
            return {}
        if self._bytes > MAX_BYTES:
            raise Abandoned(
                f"a sharded model of more than {MAX_BYTES >> 30} GiB is not gathered for a replay"
            )
        layouts = {key: _layout(item) for key, item, _ in self._alive()}
        self.offer(step)
        request = self._path("wanted", step)
        try:
            request.touch()
            files = self._await({rank for _, ranks in layouts.values() for rank in ranks}, step)
            wholes = {}
            with Unobserved():
                for key, item, dtype in self._alive():
                    dim, ranks = layouts[key]
                    whole = torch.cat([files[rank][key] for rank in ranks if files[rank][key].numel()], dim)
                    wholes[id(item)] = whole.to(item.device, dtype if whole.is_floating_point() else None)
            return wholes
        finally:
            request.unlink(missing_ok=True)

    def close(self) -> None:
        """Once no rank is left that may ask."""
        self._closed.set()
        with self._lock, contextlib.suppress(OSError):
            for step in self._offered:
                self._path("shard", step).unlink()
            self._path("shard", 0).parent.rmdir()

    def _await(self, ranks: set[int], step: int) -> dict[int, dict[str, Tensor]]:
        deadline = time.monotonic() + WAIT_SECONDS + self._bytes / SLOWEST_BYTES_PER_SECOND
        paths = {rank: self._path("shard", step, rank) for rank in sorted(ranks)}
        while True:
            present = self._names()
            if not (late := [rank for rank, path in paths.items() if path.name not in present]):
                return {rank: torch.load(path, mmap=True, weights_only=True) for rank, path in paths.items()}
            if time.monotonic() > deadline:
                raise Abandoned(f"rank {late[0]} did not hand over its part of the weights for a replay")
            time.sleep(POLL_SECONDS / 4)

    def _answer(self) -> None:
        while not self._closed.wait(poll_seconds(self._writer.header.world_size)):
            self.answer_requests()

    def is_wanted(self) -> bool:
        return bool(self._offered) and any(name.startswith("wanted-") for name in self._names())

    def answer_requests(self) -> None:
        for name in self._names():
            kind, _, step = name.rpartition("-")[0].partition("-")
            if kind == "wanted" and step.isdecimal():
                self.offer(int(step))

    def _names(self) -> set[str]:
        try:
            return set(os.listdir(self._path("shard", 0).parent))
        except OSError:
            return set()

    def _path(self, kind: str, step: int, rank: int | None = None) -> Path:
        rank = self._writer.header.rank if rank is None else rank
        return self._writer.run_folder / "shards" / f"{kind}-{step}-{rank}"

    def _alive(self) -> Iterator[tuple[str, Any, torch.dtype | None]]:
        for key, (reference, dtype) in list(self._parameters.items()):
            if (parameter := reference()) is not None:
                yield key, parameter, dtype


def poll_seconds(ranks: int) -> float:
    """Every rank lists one shared folder, so with many ranks each does it less often."""
    return min(POLL_SECONDS * max(ranks / RANKS_PER_POLL, 1), WAIT_SECONDS / 4)


def on_host(part: Tensor) -> Tensor:
    """On a stream of its own: the training's may be in a collective that waits for the rank that asks."""
    with torch.cuda.stream(torch.cuda.Stream(part.device)) if part.is_cuda else contextlib.nullcontext():
        return part.detach().to("cpu", copy=True)


def _layout(parameter: Any) -> tuple[int, list[int]]:
    """The axis along which it is cut, and the ranks that hold its pieces in order."""
    cuts = [at for at, placement in enumerate(parameter.placements) if not placement.is_replicate()]
    if len(cuts) != 1 or type(parameter.placements[cuts[0]]).__name__ != "Shard":
        raise Abandoned("a model that is also split by tensor parallelism cannot be replayed")
    mesh = parameter.device_mesh
    index = [slice(None) if at == cuts[0] else own for at, own in enumerate(mesh.get_coordinate())]
    return parameter.placements[cuts[0]].dim, mesh.mesh[tuple(index)].tolist()
