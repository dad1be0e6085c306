"""The two lines that a run ends with: where its trace is, and what was found."""

from __future__ import annotations

from tensorsight.trace import text
from tensorsight.trace.records import NanSource
from tensorsight.trace.run import Run


def closing_lines(run: Run, rank: int, *, is_whole: bool) -> list[str]:
    """For a rank that has ended. `is_whole`: the watch lasted until then."""
    outline = run.outline(rank)
    end, after = outline.end, f"after {text.counted(outline.steps, 'step')}"
    at = f", at {text.place(end.location)}" if end and end.location else ""
    if outline.is_interrupted:
        ending = f"interrupted {after}{at}"
    elif end and end.error:
        ending = f"died {after}{at}, of {text.error_line(end.error, end.message).removesuffix('.')}"
    else:
        ending = f"finished {after}"
    codes = ", ".join(dict.fromkeys(finding.code for finding in run.findings))
    found = [*map(_nan, run.nan_sources[:2])] or ["no NaN" if is_whole else "no NaN until watching stopped"]
    found += [f"NaNs in {text.counted(len(run.nan_sources) - 2, 'more model')}"] * (len(run.nan_sources) > 2)
    found += [f"{text.counted(len(run.findings), 'finding')} ({codes})"] * bool(codes)
    if not run.ran_a_model:
        found = ["no model ran, so this does not count as the latest run"]
    rank_name = f"rank {rank} " if outline.header and outline.header.world_size > 1 else ""
    lines = [f"the trace is in {text.short_path(str(run.folder))}", "; ".join([rank_name + ending, *found])]
    return list(map(text.printable, lines))


def _nan(source: NanSource) -> str:
    place = f" ({text.place(source.location)})" if source.location else ""
    return f"{'another' if source.number else 'first'} NaN at step {source.step:,}{place}"
