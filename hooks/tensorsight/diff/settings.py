"""What two runs were set up with differently: arguments, versions, seed, commit and module settings."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorsight.diff.sides import LayerKey, Side
from tensorsight.trace.records import Layer, Setup

MAX_NAMED = 3

_SECRET = re.compile(r"[\w.+-]*(token|key|secret|passw\w*|credential\w*|auth|url|uri)(=|$)", re.IGNORECASE)


class SettingChange(NamedTuple):
    name: str
    a: str
    b: str


def changes_in_setup(a: Side, b: Side) -> list[SettingChange]:
    """What only one run has recorded is no change: the other may be of an earlier release."""
    mine, theirs = _facts(a), _facts(b)
    pairs = ((name, value, theirs[name]) for name, value in mine.items() if name in theirs)
    return [SettingChange(name, _shown(one), _shown(other)) for name, one, other in pairs if one != other]


def _facts(side: Side) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if header := side.header:
        facts["arguments"] = " ".join(_without_secrets(header.argv))
        facts |= {f"{name} version": getattr(header, name) for name in ("python", "torch", "tensorsight")}
        facts["ranks"] = header.world_size
    for record in side.history.records(Setup):
        facts |= record.facts
    return facts


def _without_secrets(words: tuple[str, ...]) -> Iterator[str]:
    is_next_secret = False
    for word in words:
        match = _SECRET.match(word)
        if is_next_secret and not word.startswith("-"):
            yield "…"
        else:
            yield f"{match[0]}…" if match and match[2] else word
        is_next_secret = bool(match and not match[2] and word.startswith("-"))


def changed_layers(a: Side, b: Side) -> dict[LayerKey, list[SettingChange]]:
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
    """A change that many layers share stands once."""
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
