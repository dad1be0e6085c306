"""A sample as the rows of a table that cannot scroll, such as a terminal's or a saved notebook's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tensorsight.trace.records import Layer, LayerSample, Sample


class Row(NamedTuple):
    layer: Layer
    sample: LayerSample


def rows_of(sample: Sample, layers: Mapping[int, Layer]) -> list[Row]:
    return [Row(layers[each.layer], each) for each in sample.layers if each.layer in layers]


def most_telling(rows: list[Row], limit: int, guilty: str | None) -> list[Row]:
    """The layer named `guilty`, the first whose output went bad, and then the outermost; in their order."""
    bad = (at for at, row in enumerate(rows) if row.sample.forward != "ok" and not _holds_next(rows, at))
    first_bad = next(bad, None)
    ranks = [
        (layer.name != guilty, at != first_bad, layer.name.count("."), at)
        for at, (layer, _) in enumerate(rows)
    ]
    return [rows[at] for at in sorted(at for *_, at in sorted(ranks)[:limit])]


def _holds_next(rows: list[Row], at: int) -> bool:
    return at + 1 < len(rows) and rows[at + 1].layer.parent == rows[at].layer.id
