"""A comparison as the layer view takes it: `comparison` in view/data.js."""

from __future__ import annotations

from tensorsight.diff import words
from tensorsight.diff.compare import compare
from tensorsight.diff.sides import Side
from tensorsight.trace.codec import to_json
from tensorsight.trace.lines import TraceError
from tensorsight.trace.run import Run
from tensorsight.trace.summary import MAX_CURVES, Json, Summarizer, describe_curve


def describe_comparison(shown: Summarizer, rank: int, other: Run, other_rank: int | None) -> Json:
    """The run on show is A. If the two cannot be compared, the headline says why."""
    try:
        found = compare(Side(shown.run, rank), Side(other, other_rank))
    except TraceError as error:
        return {"headline": str(error), "details": [], "step": None, "place": None, "curves": []}
    location = found.first.location if found.first else None
    return {
        "headline": words.headline(found),
        "details": words.details(found),
        "step": found.first.step if found.first else None,
        "place": to_json(shown.places(rank).resolve(location)) if location else None,
        "curves": list(map(describe_curve, found.b.history.curves()[-MAX_CURVES:])),
    }
