"""Findings as plain text, the same on a run's stderr, in the terminal commands and in the editor."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable

from tensorsight.trace.metrics import Metric
from tensorsight.trace.paths import installed_as
from tensorsight.trace.records import (
    Clue,
    Crash,
    Finding,
    Holding,
    Hop,
    LayerSample,
    Location,
    NanSource,
    TensorInfo,
)

Namer = Callable[[Location], str]

STATES = {"nan": "NaN", "inf": "Inf"}

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TORCHS_ADVICE = re.compile(r"(?<=inplace operation): \[.*|(?<=a second time) \(.*", re.DOTALL)
PHASES = {
    "input": "in the input",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer's update",
}


def printable(text: str) -> str:
    """One line with its control characters spelled out, so that a trace cannot drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def short_path(path: str) -> str:
    """Relative to the working directory, if it is below that."""
    try:
        relative = os.path.relpath(path)
    except (ValueError, OSError):
        return path
    return path if relative.startswith(os.pardir) else relative


def place(location: Location) -> str:
    return f"{short_path(location.file)}:{location.line}"


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def metric_value(metric: Metric, value: float | None) -> str:
    """One that may be an estimate has fewer digits."""
    if value is not None and metric.scale == "bytes" and math.isfinite(value):
        return byte_size(int(value))
    if value is None or metric.of not in ("distribution", "update"):
        return number(value)
    if metric.scale == "share":
        return f"{100 * value:.3g}%"
    return f"{value:.3g}" if value == 0 or abs(value) >= 0.01 else f"{value:.1e}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def byte_size(count: int) -> str:
    units = ("B", "KiB", "MiB", "GiB", "TiB")
    power = min(max(count.bit_length() - 1, 0) // 10, len(units) - 1)
    scaled = min(count, 1 << 200) / 1024**power
    return f"{scaled:,.0f} {units[power]}" if scaled >= 100 else f"{scaled:.3g} {units[power]}"


def shape(sizes: Iterable[int | None]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


def value_range(tensor: TensorInfo) -> str:
    return "" if tensor.min is None else f"{number(tensor.min)} to {number(tensor.max)}"


def bad_counts(info: TensorInfo) -> list[str]:
    return [
        f"{count:,} {kind}" for count, kind in ((info.nan_count, "NaN"), (info.inf_count, "Inf")) if count
    ]


def tensor(info: TensorInfo) -> str:
    """`x: [8, 64] float32 cpu, -1.2 to 3.4, 2 NaN`"""
    name = f"{info.name}: " if info.name else ""
    parts = [f"{name}{shape(info.shape)} {info.dtype} {info.device}", value_range(info), *bad_counts(info)]
    return ", ".join(filter(None, parts))


def output_kind(sample: LayerSample) -> list[str]:
    """The shape, dtype and device of a layer's first output; blanks if it has none."""
    return next(([shape(first.shape), first.dtype, first.device] for first in sample.outputs), [""] * 3)


def trouble(sample: LayerSample) -> str:
    """Empty if a layer's outputs and gradients are all finite."""
    if sample.forward != "ok":
        return STATES[sample.forward]
    return f"{STATES[sample.backward]} gradient" if sample.backward != "ok" else ""


def nan_headline(source: NanSource) -> str:
    """One sentence that never presents a guess as exact."""
    start = f"{'Another' if source.number else 'First'} NaN at step {source.step:,}, {PHASES[source.phase]}"
    layer = source.label or source.module
    if source.inherited:
        return f"{start}: it came from another rank"
    if source.phase == "input":
        what = "the data was already bad" if source.reproduced else "it was there before the first step"
        return f"{start}: {what}"
    if source.reproduced and source.op:
        return f"{start}: made by {source.op}" + (f" in {layer}" if layer else "")
    near = f"near {layer}, " if layer else ""
    return f"{start}: {near}exact op not reproduced"


def nan_details(source: NanSource, name: Namer = place) -> list[tuple[str, str]]:
    """The labelled facts that follow the headline."""
    result = tensor(source.result) if source.result else ""
    if result and source.first_index:
        result += f", first at {shape(source.first_index)}"
    path = [_hop(hop, name) for hop in source.path]
    own = [frame for frame in source.stack if not installed_as(frame.file)]
    caller = own[-1] if own and installed_as(source.file or "") else None
    rows = [
        ("from", f"{name(caller)}  {caller.code}" if caller else ""),
        ("cause", source.cause),
        ("fix", source.fix),
        ("born", f"{name(source.born)}  {source.born.code}" if source.born else ""),
        *labelled("operands", map(tensor, source.operands)),
        ("result", result),
        *labelled("path", path),
        ("spoiled", source.spoiled),
        *labelled("stack", _frames(source.stack, name)),
        ("note", source.note),
        ("batch", source.batch_file or ""),
    ]
    return [row for row in rows if row[1]]


def nan_report(source: NanSource, *, world_size: int = 1, name: Namer = place) -> str:
    rank = f" (rank {source.rank})" if world_size > 1 else ""
    return report(nan_headline(source) + rank, source.location, nan_details(source, name), name)


def error_line(error: str, message: str) -> str:
    return ": ".join(filter(None, [error, message.strip().partition("\n")[0]]))


def crash_headline(crash: Crash) -> str:
    layer = f" in {crash.label or crash.module}" if crash.module else ""
    if crash.requested is not None:  # the allocator's own message is a paragraph
        size = byte_size(crash.requested)
        return f"Out of memory at step {crash.step:,}{layer}: {size} could not be allocated"
    message = _TORCHS_ADVICE.sub("", crash.message) if crash.cause else crash.message
    return error_line(f"{crash.error} at step {crash.step:,}{layer}", message)


def crash_details(crash: Crash, name: Namer = place) -> list[tuple[str, str]]:
    own = [frame for frame in crash.stack if not installed_as(frame.file)]
    caller = own[-1] if own and crash.location and installed_as(crash.location.file) else None
    rows = [
        ("from", f"{name(caller)}  {caller.code}" if caller else ""),
        ("cause", crash.cause),
        ("fix", crash.fix),
        ("op", crash.op or ""),
        *labelled("operands", map(tensor, crash.operands)),
        *labelled("made from", map(tensor, crash.made_from)),
        *[(clue.label, _clue(clue, name)) for clue in crash.clues],
        *labelled("held", _holdings(crash.held)),
        ("note", crash.note),
    ]
    return [row for row in rows if row[1]]


def _clue(clue: Clue, name: Namer) -> str:
    where = f"{name(clue.location)}  {clue.location.code}" if clue.location else ""
    return ", ".join(filter(None, [clue.what, where]))


def _holdings(held: tuple[Holding, ...]) -> list[str]:
    """`1.2 GiB weights (head 300 MiB, embed 300 MiB)`, for each kind."""
    lines = []
    for total in (each for each in held if not each.name):
        parts = [
            f"{each.name} {byte_size(each.size)}" for each in held if each.name and each.kind == total.kind
        ]
        lines.append(f"{byte_size(total.size)} {total.kind}" + (f" ({', '.join(parts)})" if parts else ""))
    return lines


def crash_report(crash: Crash, *, name: Namer = place) -> str:
    return report(crash_headline(crash), crash.location, crash_details(crash, name), name)


def finding_details(finding: Finding) -> list[tuple[str, str]]:
    rows = [*finding.evidence.items(), ("fix", finding.fix), ("batch", finding.batch_file or "")]
    return [(label, words) for label, words in rows if words]


def finding_report(finding: Finding, *, name: Namer = place) -> str:
    headline = f"{finding.message} (step {finding.step:,}) [{finding.code}]"
    return report(headline, finding.location, finding_details(finding), name)


def report(headline: str, location: Location | None, rows: list[tuple[str, str]], name: Namer) -> str:
    lines = [headline]
    if location:
        lines.append(f"  {name(location)}")
        if location.code:
            lines.append(f"    {location.code}")
    lines += [f"  {label:<10}{text}" for label, text in rows]
    return "\n".join(map(printable, lines))


def labelled(label: str, texts: Iterable[str]) -> list[tuple[str, str]]:
    return [("" if index else label, text) for index, text in enumerate(texts)]


def _hop(hop: Hop, name: Namer) -> str:
    layer = f" in {hop.module}" if hop.module else ""
    return hop.op + layer + (f", {name(hop.location)}" if hop.location else "")


def _frames(stack: tuple[Location, ...], name: Namer) -> list[str]:
    if len(stack) < 2:  # it would only repeat the line above
        return []
    return [name(frame) + (f" in {frame.function}" if frame.function else "") for frame in stack]
