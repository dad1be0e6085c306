"""What a user can ask of a watch. `watch()` and the launcher's flags both end up here."""

from __future__ import annotations

import difflib
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from tensorsight.trace.codes import HEALTH_CODES
from tensorsight.trace.records import Finding, Limits, NanSource

OnNan = Literal["report", "raise", "skip", "debug"]
ON_NAN: tuple[str, ...] = typing.get_args(OnNan)
GRAD_LIMITS = Limits().low, Limits().high


class NanError(FloatingPointError):
    """Raised at the first NaN with `on_nan="raise"`. `source` is what the trace records."""

    def __init__(self, message: str, source: NanSource | None = None) -> None:
        super().__init__(message)
        self.source = source


class SpikeError(FloatingPointError):
    """Raised at a loss spike or a divergence with `on_spike="raise"`. `finding` is what the trace records."""

    def __init__(self, message: str, finding: Finding | None = None) -> None:
        super().__init__(message)
        self.finding = finding


STOPS = NanError, SpikeError  # the only errors of ours that reach the user's code


@dataclass(frozen=True)
class Options:
    on_nan: OnNan = "report"
    replay: bool = True
    save_batch: bool = False
    sample_every: int | None = None
    layers: Sequence[str] = ()
    health: bool = True
    grad_limits: Sequence[float] = GRAD_LIMITS
    observe: bool = True
    on_spike: OnNan = "report"
    ignore: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("on_nan", "on_spike"):
            if getattr(self, name) not in ON_NAN:
                raise ValueError(f"{name} must be one of {', '.join(ON_NAN)}, not {getattr(self, name)!r}")
        for name in ("replay", "save_batch", "health", "observe"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.on_nan == "debug" and not self.replay:
            raise ValueError("on_nan='debug' stops inside the replay, so replay must stay on")
        if self.on_spike != "report" and not self.health:
            raise ValueError("on_spike acts on a health finding, so health must stay on")
        _check_interval(self.sample_every)
        object.__setattr__(self, "ignore", _codes(self.ignore))
        object.__setattr__(self, "layers", _patterns(self.layers))
        object.__setattr__(self, "grad_limits", _limits(self.grad_limits))


def _check_interval(steps: object) -> None:
    if steps is None:
        return
    if not isinstance(steps, int) or isinstance(steps, bool):
        raise TypeError(f"sample_every must be a whole number of steps, not {steps!r}")
    if steps < 1:
        raise ValueError(f"sample_every must be at least 1, not {steps}")


def _patterns(layers: object) -> tuple[str, ...]:
    patterns = [layers] if isinstance(layers, str) else layers
    if not isinstance(patterns, (list, tuple)) or not all(isinstance(item, str) for item in patterns):
        raise TypeError(
            f"layers must be a pattern such as 'blocks.*.attn', or a list of them, not {layers!r}"
        )
    return tuple(patterns)


def _codes(ignore: object) -> tuple[str, ...]:
    given = [ignore] if isinstance(ignore, str) else ignore
    if not isinstance(given, (list, tuple, set, frozenset)) or not all(type(item) is str for item in given):
        raise TypeError(f"ignore must be a code such as 'dead-relu', or a list of them, not {ignore!r}")
    codes = tuple(code.strip() for item in given for code in item.split(","))
    for code in set(codes).difference(HEALTH_CODES):
        known = difflib.get_close_matches(code, HEALTH_CODES, 1) or HEALTH_CODES
        raise ValueError(f"ignore has {code!r}, which is no finding's code; try {', '.join(known)}")
    return codes


def _limits(limits: object) -> tuple[float, float]:
    is_pair = isinstance(limits, (list, tuple)) and len(limits) == 2
    numbers = [float(item) for item in limits if isinstance(item, Real)] if is_pair else []  # type: ignore[attr-defined]
    if len(numbers) != 2:
        raise TypeError(f"grad_limits must be two numbers, such as (1e-7, 1e3), not {limits!r}")
    low, high = numbers
    if not 0 <= low < high:
        raise ValueError(f"grad_limits must have 0 <= low < high, not {low:g} and {high:g}")
    return low, high
