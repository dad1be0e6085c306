"""What two runs were set up with differently: arguments, versions, seed, commit and module settings."""

from __future__ import annotations

import difflib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorsight.diff.sides import LayerKey, Side
from tensorsight.trace.records import Layer, Setup
from tensorsight.trace.secrets import without_secrets

MAX_NAMED = 3


class SettingChange(NamedTuple):
    name: str
    a: str
    b: str


def changes_in_setup(a: Side, b: Side) -> list[SettingChange]:
    """The facts that differ. One that only one run has is left out: the other may be of an older release."""
    mine, theirs = _facts(a), _facts(b)
    pairs = ((name, value, theirs[name]) for name, value in mine.items() if name in theirs)
    changes = [SettingChange(name, _shown(one), _shown(other)) for name, one, other in pairs if one != other]
    return [*_changes_in_arguments(a, b), *changes]


def _facts(side: Side) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if header := side.header:
        facts |= {f"{name} version": getattr(header, name) for name in ("python", "torch", "tensorsight")}
        facts["ranks"] = header.world_size
    for record in side.history.records(Setup):
        facts |= record.facts
    return facts


def _changes_in_arguments(a: Side, b: Side) -> Iterator[SettingChange]:
    """Only the options that differ, since one of twenty is hard to spot in two whole command lines."""
    if a.header is None or b.header is None:
        return
    mine, theirs = _options(a.header.argv), _options(b.header.argv)
    edits = [each for each in difflib.SequenceMatcher(None, mine, theirs).get_opcodes() if each[0] != "equal"]
    if edits:
        only_a = " ".join(option for _, start, end, _, _ in edits for option in mine[start:end])
        only_b = " ".join(option for _, _, _, start, end in edits for option in theirs[start:end])
        yield SettingChange("arguments", only_a or "none", only_b or "none")


def _options(argv: tuple[str, ...]) -> list[str]:
    """The words of a command line, with each option joined to the values that follow it."""
    options: list[str] = []
    for word in without_secrets(argv):
        is_value = "=" not in word and not re.match(r"-+[a-zA-Z]", word)
        if is_value and options and options[-1].startswith("-"):
            options[-1] += f" {word}"
        else:
            options.append(word)
    return options


def changed_layers(a: Side, b: Side) -> dict[LayerKey, list[SettingChange]]:
    """The layers of both runs whose class or settings differ."""
    theirs = b.by_key()
    found = {key: list(_changes(layer, theirs[key])) for key, layer in a.by_key().items() if key in theirs}
    return {key: changes for key, changes in found.items() if changes}


def _changes(a: Layer, b: Layer) -> Iterator[SettingChange]:
    if a.cls != b.cls:
        yield SettingChange("class", a.cls, b.cls)
        return
    for name, value in a.settings.items():
        if name in b.settings and value != b.settings[name]:
            yield SettingChange(name, _shown(value), _shown(b.settings[name]))


def changes_in_layers(a: Side, b: Side, changed: dict[LayerKey, list[SettingChange]]) -> list[SettingChange]:
    """The changes in `changed`, each once with all its layers, and the layers that only one run has."""
    mine, theirs = a.by_key(), b.by_key()
    layers: dict[SettingChange, list[str]] = defaultdict(list)
    for key, changes in changed.items():
        for change in changes:
            layers[change].append(a.label_of(mine[key]))
    found = [change._replace(name=f"{change.name} of {_listed(names)}") for change, names in layers.items()]
    only_a = [a.label_of(layer) for key, layer in mine.items() if key not in theirs]
    only_b = [b.label_of(layer) for key, layer in theirs.items() if key not in mine]
    if only_a or only_b:
        found.append(SettingChange("layers seen in one run only", _listed(only_a), _listed(only_b)))
    return found


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if names[MAX_NAMED:] else ""
    return (", ".join(names[:MAX_NAMED]) or "none") + more


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value)
