"""The two runs of a comparison, and which layer of one is which layer of the other."""

from __future__ import annotations

from tensorsight.trace.labels import has_many_models, label, root_of
from tensorsight.trace.records import Header, Layer
from tensorsight.trace.run import Run

LayerKey = tuple[str, str]  # the name that run A has for its model, and its path in that model


class Side:
    """One rank of one run."""

    def __init__(self, run: Run, rank: int | None = None) -> None:
        self.run, self.rank = run, run.resolve_rank(rank)
        self.history = run.history(self.rank)
        self.header: Header | None = run.header(self.rank)
        self.name = run.name + (f":{self.rank}" if run.ranks[1:] else "")
        self.layers = self.history.layers
        self.roots = [layer for _, layer in sorted(self.layers.items()) if layer.parent is None]
        self._aliases: dict[str, str] = {}

    def match_models(self, other: Side) -> None:
        """Pair this run's models with the other's: by name, and the rest, such as renamed ones, in order."""
        mine, theirs = ({root.name for root in side.roots} for side in (self, other))
        unmatched = [root.name for root in self.roots if root.parameters and root.name not in theirs]
        free = [root.name for root in other.roots if root.parameters and root.name not in mine]
        self._aliases = dict(zip(unmatched, free, strict=False))

    def key(self, model: int | None, name: str) -> LayerKey:
        root = self.layers[model].name if model in self.layers else ""
        return self._aliases.get(root, root), "" if name == root else name.removeprefix(f"{root}.")

    def aliased(self, name: str) -> str:
        """A checksum's name, such as `input 0 of Net.1`, with its model called as run A calls it."""
        start, of, layer = name.partition(" of ")
        root, dot, path = layer.partition(".")
        return start + of + self._aliases.get(root, root) + dot + path

    def key_of(self, layer: Layer) -> LayerKey:
        return self.key(root_of(layer, self.layers).id, layer.name)

    def by_key(self) -> dict[LayerKey, Layer]:
        return {self.key_of(layer): layer for layer in self.layers.values()}

    def label(self, model: int | None, name: str) -> str:
        """What messages call a layer, which need not have a record of its own."""
        if model not in self.layers:
            return name
        root = self.layers[model]
        layer = root if name == root.name else Layer(-1, name, "")
        return label(layer, root, is_one_of_many=has_many_models(self.layers))

    def label_of(self, layer: Layer) -> str:
        return self.label(root_of(layer, self.layers).id, layer.name)
