"""A run on disk: the logs of its ranks, read as one."""

from __future__ import annotations

import shlex
import typing
from collections.abc import Iterator
from pathlib import Path

from tensorsight.trace import layout
from tensorsight.trace.history import History
from tensorsight.trace.lines import TraceError, snapshot_lines
from tensorsight.trace.outline import Outline, Stamp, Status, read_outline, stamp
from tensorsight.trace.records import (
    Crash,
    Finding,
    Header,
    Layer,
    NanSource,
    Phase,
    Point,
    Sample,
    Validation,
)
from tensorsight.trace.secrets import MASK, without_secrets

_PHASES = typing.get_args(Phase)


def _precedence(source: NanSource) -> tuple[float, ...]:
    return source.step, source.inherited, _PHASES.index(source.phase), not source.reproduced, source.time


class Run:
    """Reads a run's folder. Every answer reflects the files as they are now, or raises TraceError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._outlines: dict[int, tuple[Stamp, Outline]] = {}
        self._checksums: dict[int, tuple[Stamp, int]] = {}
        self._histories: dict[int, History] = {}

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def ranks(self) -> list[int]:
        return layout.ranks_in(self.folder)

    @property
    def status(self) -> Status:
        statuses = {outline.status for outline in self._all_outlines()}
        if "live" in statuses:
            return "live"
        return "finished" if statuses == {"finished"} else "died"

    @property
    def shown_status(self) -> str:
        """The status, but "interrupted" for a run that Ctrl+C ended."""
        is_interrupted = self.status == "died" and any(each.is_interrupted for each in self._all_outlines())
        return "interrupted" if is_interrupted else self.status

    @property
    def ran_a_model(self) -> bool:
        """Or trained plain tensors, or has something to report about them."""
        return any(each.has_layers or each.steps or each.nans or each.crash for each in self._all_outlines())

    @property
    def steps(self) -> int:
        return max((outline.steps for outline in self._all_outlines()), default=0)

    @property
    def arguments(self) -> str:
        """What followed the script on the command line, quoted as for a shell, and without secrets."""
        header = self.header()
        return " ".join(map(_quoted, without_secrets(header.argv[1:]))) if header else ""

    @property
    def last_loss(self) -> float | None:
        """Of the lowest rank's latest update."""
        point = self.outline().point
        return point.loss if point else None

    @property
    def nan_sources(self) -> list[NanSource]:
        """One for each model that failed independently, in order.

        Each is the earliest on any rank. A rank that only received the value is the last resort.
        """
        sources = [source for outline in self._all_outlines() for source in outline.nans.values()]
        earliest = {source.number: source for source in sorted(sources, key=_precedence)[::-1]}
        return [earliest[number] for number in sorted(earliest)]

    @property
    def nan_source(self) -> NanSource | None:
        return next(iter(self.nan_sources), None)

    @property
    def crash(self) -> Crash | None:
        crashes = [outline.crash for outline in self._all_outlines() if outline.crash]
        return min(crashes, key=lambda crash: crash.step, default=None)

    @property
    def failure(self) -> Crash | None:
        """The crash, or else any error that a rank died of, unless it was raised to report the NaN."""
        ends = [each.end for each in self._all_outlines() if each.end and not each.is_interrupted]
        errors = (
            Crash(end.steps, end.error, end.message, end.location)
            for end in sorted(ends, key=lambda end: end.time)
            if end.error and end.error not in ("NanError", "SpikeError")
        )
        return self.crash or next(errors, None)

    @property
    def findings(self) -> list[Finding]:
        """Those of all ranks; what several ranks found stands once."""
        unique: dict[tuple[str, str | None], Finding] = {}
        for outline in self._all_outlines():
            for finding in outline.findings:
                unique.setdefault((finding.code, finding.label or finding.module), finding)
        return sorted(unique.values(), key=lambda finding: finding.step)

    def header(self, rank: int | None = None) -> Header | None:
        return self.outline(rank).header

    def layers(self, rank: int | None = None) -> dict[int, Layer]:
        return dict(self.history(rank).layers)

    def points(self, rank: int | None = None) -> list[Point]:
        return self.history(rank).points()

    def validation(self, rank: int | None = None) -> list[Validation]:
        return self.history(rank).validation()

    def samples(self, rank: int | None = None) -> Iterator[Sample]:
        return self.history(rank).samples()

    def damaged_lines(self, rank: int | None = None) -> int:
        """How many lines were skipped. Damage inside a sample counts once that sample has been read."""
        return self.history(rank).damaged

    def outline(self, rank: int | None = None) -> Outline:
        return self._outline(self.resolve_rank(rank))

    def history(self, rank: int | None = None) -> History:
        rank = self.resolve_rank(rank)
        if rank not in self._histories:
            self._histories[rank] = History(layout.log_path(self.folder, rank))
        self._histories[rank].refresh()
        return self._histories[rank]

    def resolve_rank(self, rank: int | None) -> int:
        """The rank asked for if it has a log; by default the lowest."""
        ranks = self.ranks
        if not ranks:
            raise TraceError(f"{self.folder} holds no trace (no rank-<n>.jsonl)")
        if rank is not None and rank not in ranks:
            known = (
                f"its ranks are {ranks[0]} to {ranks[-1]}" if ranks[1:] else f"it has only rank {ranks[0]}"
            )
            raise TraceError(f"run {self.name} has no rank {rank}; {known}")
        return ranks[0] if rank is None else rank

    def progress(self) -> list[tuple[int, int]]:
        """Differs from an earlier answer if any rank has news. A heartbeat writes the same snapshot again."""
        return list(map(self._progress, self.ranks))

    def _progress(self, rank: int) -> tuple[int, int]:
        log = layout.log_path(self.folder, rank)
        now = stamp(log)
        if rank not in self._checksums or self._checksums[rank][0] != now:
            self._checksums[rank] = now, hash(tuple(snapshot_lines(log)))
        return now[0], self._checksums[rank][1]

    def _outline(self, rank: int) -> Outline:
        log = layout.log_path(self.folder, rank)
        now = stamp(log)
        if rank not in self._outlines or self._outlines[rank][0] != now:
            self._outlines[rank] = now, read_outline(log)
        return self._outlines[rank][1]

    def _all_outlines(self) -> list[Outline]:
        return [self._outline(rank) for rank in self.ranks]


def _quoted(word: str) -> str:
    """A mask alone is no reason for quotes."""
    plain = word.replace(MASK, "_")
    return word if shlex.quote(plain) == plain else shlex.quote(word)
