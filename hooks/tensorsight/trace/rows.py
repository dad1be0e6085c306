"""A table of layers as rows that cannot scroll, such as a terminal's or a saved notebook's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tensorsight.trace.history import LayerTable
from tensorsight.trace.labels import labels, root_of
from tensorsight.trace.records import Layer, LayerSample, NanSource


class Row(NamedTuple):
    layer: Layer
    sample: LayerSample
    label: str
    note: str  # on a model's first row, where its values are from if not from the table's step


def rows_of(table: LayerTable, layers: Mapping[int, Layer]) -> list[Row]:
    names, notes = labels(layers), source_notes(table)
    known = [(layers[each.layer], each) for each in table.layers if each.layer in layers]
    return [
        Row(layer, each, names[layer.id], notes.pop(root_of(layer, layers).id, "")) for layer, each in known
    ]


def source_notes(table: LayerTable) -> dict[int, str]:
    """Such as `step 41` or `no backward`, for each model that differs from the table's step or kind."""
    notes = {
        model: ["no backward"] * (table.trains and not key.is_training)
        + [f"step {key.step:,}"] * (key.step != table.step)
        for model, key in table.sources.items()
    }
    return {model: ", ".join(words) for model, words in notes.items() if words}


def caption(table: LayerTable, steps: int, asked: int | None = None) -> str:
    """Which step the table is of, and whether that is older than the last step or the one asked for."""
    kind = "layers" if table.trains else "layers in inference"
    words = f"{kind} at step {table.step:,}"
    if asked is not None:
        return words + (f", the last sampled before step {asked:,}" if table.step < asked else "")
    return words + (
        f", the last sampled; the run reached step {steps - 1:,}" if table.step < steps - 1 else ""
    )


def is_source(layer: Layer, source: NanSource) -> bool:
    return layer.name == source.module if source.layer is None else layer.id == source.layer


def most_telling(rows: list[Row], limit: int, source: NanSource | None) -> list[Row]:
    """The layer of the NaN, the first whose output went bad, then the outermost, and those with gradients."""
    bad = (at for at, row in enumerate(rows) if row.sample.forward != "ok" and not _holds_next(rows, at))
    first_bad = next(bad, None)
    ranks = [
        (not (source and is_source(layer, source)), at != first_bad, _depth(layer), not sample.shown(), at)
        for at, (layer, sample, *_) in enumerate(rows)
    ]
    return [rows[at] for at in sorted(at for *_, at in sorted(ranks)[:limit])]


def _depth(layer: Layer) -> int:
    return layer.name.count(".") + (layer.parent is not None)


def _holds_next(rows: list[Row], at: int) -> bool:
    return at + 1 < len(rows) and rows[at + 1].layer.parent == rows[at].layer.id
