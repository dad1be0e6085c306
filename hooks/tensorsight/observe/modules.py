"""How each class of module was first built and called: the seeds from which inference can start."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorsight.capture.weak import WeakIdMap
from tensorsight.observe.values import plain_fields, plain_items
from tensorsight.trace.records import ObservedCall

MAX_BUILT_PER_CLASS = 4
MAX_CLASSES = 200


class _Built(NamedTuple):
    arguments: dict[str, Any]
    by_script: bool  # and not by another module


class ModuleCalls:
    def __init__(self) -> None:
        self.calls: dict[type, ObservedCall] = {}
        self._built: WeakIdMap[_Built] = WeakIdMap()
        self._counts: Counter[type] = Counter()

    def building(self, module: object, arguments: Mapping[str, Any], *, in_model: bool) -> None:
        """Base classes' constructors come later, and are passed over."""
        if self._built.get(module) is None:
            self._counts[type(module)] += 1
            is_kept = self._counts[type(module)] <= MAX_BUILT_PER_CLASS
            self._built.set(module, _Built(plain_items(arguments) if is_kept else {}, not in_model))

    def calling(
        self, module: object, inputs: Mapping[str, Any], file: str, order: int, *, in_model: bool
    ) -> None:
        cls = type(module)
        if cls in self.calls or len(self.calls) >= MAX_CLASSES:
            return
        built = self._built.get(module) or _Built({}, by_script=True)
        if "forward" not in vars(cls):
            file = getattr(sys.modules.get(cls.__module__), "__file__", None) or file
        self.calls[cls] = ObservedCall(
            file,
            cls.__name__,
            order,
            built.by_script and not in_model,
            built.arguments,
            plain_fields(module),
            plain_items(inputs),
        )
