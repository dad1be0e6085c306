"""Keeps this process's log in the right run and under the right rank, as it learns what they are."""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import sys
from pathlib import Path

import torch

from tensorsight import torch_private
from tensorsight.capture.ranks import RankInRun, agree_on_name, from_environment
from tensorsight.console import presenters, say
from tensorsight.trace import layout
from tensorsight.trace.closing import closing_lines
from tensorsight.trace.lines import TraceError
from tensorsight.trace.records import Location
from tensorsight.trace.run import Run
from tensorsight.trace.writer import TraceWriter, new_header


class Membership:
    def __init__(self, folder: Path | None, place: RankInRun | None) -> None:
        self.folder = folder or layout.trace_folder()
        self.run_of_children = _new_name()
        self._knows_rank = place is None  # else others may for now be in the same run under any rank
        run, rank, world_size = place or from_environment()
        header = new_header(torch=str(torch.__version__), run=run, rank=rank, world_size=world_size)
        self._name = header.run
        self.writer = TraceWriter(header, say, self.folder, withdrawn=_is_importing_main() or _has_group())
        self.join_group()

    def join_group(self) -> None:
        if not _has_group():
            return
        rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        header, is_withdrawn = self.writer.header, self.writer.is_withdrawn
        is_right = (rank, world_size) == (header.rank, header.world_size)
        has_room = is_withdrawn or (is_right and self._knows_rank)  # no rank will find its file taken
        name = agree_on_name(torch_private.default_store(), self._name if has_room else _new_name())
        if name != self._name or is_withdrawn or not is_right:
            self._name, self._knows_rank = name, True
            self.writer.move(dataclasses.replace(header, run=name, rank=rank, world_size=world_size))

    def make_way(self, *, is_idle: bool) -> None:
        """A process that only starts the ranks has no run of its own."""
        if is_idle and self.writer.header.world_size == 1:
            self.writer.move(self.writer.header, withdrawn=True)

    def close(
        self,
        steps: int,
        error: str | None,
        message: str = "",
        location: Location | None = None,
        *,
        is_idle: bool,
    ) -> None:
        if (self.folder / "runs" / self.run_of_children).exists():
            self.make_way(is_idle=is_idle)
        self.writer.close(steps, error, message, location)

    def sum_up(self, *, is_whole: bool) -> None:
        """Print the closing lines, on rank 0 and on any that failed. A notebook has its view instead."""
        rank = self.writer.header.rank
        if presenters or self.writer.is_withdrawn:
            return
        with contextlib.suppress(TraceError):  # the writer has said why it could not write
            outline = (run := Run(self.writer.run_folder)).outline(rank)
            if outline.end and (rank == 0 or (outline.end.error and not outline.is_interrupted)):
                for line in closing_lines(run, rank, is_whole=is_whole):
                    say(line)


def _new_name() -> str:
    return layout.new_run_name(sys.argv[0] if sys.argv else "")


def _has_group() -> bool:
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def _is_importing_main() -> bool:
    """A spawned process, such as a DataLoader's worker, runs the top of its parent's script again."""
    return bool(getattr(multiprocessing.current_process(), "_inheriting", False))
