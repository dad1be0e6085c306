"""What a user can ask of a watch. `watch()` and the launcher's flags both end up here."""

from __future__ import annotations

import typing
from dataclasses import dataclass
from typing import Literal

from tensorsight.trace.records import NanSource

OnNan = Literal["report", "raise", "skip", "debug"]
ON_NAN: tuple[str, ...] = typing.get_args(OnNan)


class NanError(FloatingPointError):
    """Raised at the first NaN with `on_nan="raise"`. `source` is what the trace records."""

    def __init__(self, message: str, source: NanSource | None = None) -> None:
        super().__init__(message)
        self.source = source


@dataclass(frozen=True)
class Options:
    on_nan: OnNan = "report"
    replay: bool = True
    save_batch: bool = False

    def __post_init__(self) -> None:
        if self.on_nan not in ON_NAN:
            raise ValueError(f"on_nan must be one of {', '.join(ON_NAN)}, not {self.on_nan!r}")
        for name in ("replay", "save_batch"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.on_nan == "debug" and not self.replay:
            raise ValueError("on_nan='debug' stops inside the replay, so replay must stay on")
