"""What the layer statistics show: values near the end of float16, and outputs that change dtype or device."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorsight.health.base import Health, HealthCheck
from tensorsight.trace.records import LayerSample, TensorInfo

FLOAT16_MAX = 65504.0
NEAR, NEARING = FLOAT16_MAX / 2, FLOAT16_MAX / 16


class _Usual(NamedTuple):
    step: int  # the layer's first: whatever its passes return then is meant
    dtypes: set[str]
    devices: set[str]


class Values(HealthCheck):
    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._usual: dict[int, _Usual] = {}
        self._peak = 0.0

    def layers_sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        if self._check_range(step, rows):
            self.health.hurry()
        if trains:
            self._check_kinds(step, rows)

    def _check_range(self, step: int, rows: list[LayerSample]) -> bool:
        """True if values are on their way to the limit, so that the next step is worth a look."""
        if self._peak >= NEAR:
            return False
        peaks = {row.layer: max(map(_float16_peak, row.outputs), default=0.0) for row in rows}
        earlier, self._peak = self._peak, max([self._peak, *peaks.values()])
        near = (layer for layer, peak in peaks.items() if peak >= NEAR)
        if (layer := self.layers.first_to_end(near)) is not None:
            name = self.layers.label(layer)
            message = (
                f"The output of {name} reaches {peaks[layer]:,.0f}, and float16 ends at {FLOAT16_MAX:,.0f}"
            )
            fix = "scale the values down, run this layer in float32, or use bfloat16"
            self.findings.add("near-float16-limit", step, layer, message, fix)
        return max(earlier, NEARING) < self._peak < NEAR

    def _check_kinds(self, step: int, rows: list[LayerSample]) -> None:
        """For training passes only: validation and export often run in another precision or place."""
        dtypes, devices = {}, {}
        for row in (row for row in rows if row.outputs):
            output, usual = row.outputs[0], self._usual.setdefault(row.layer, _Usual(step, set(), set()))
            if step != usual.step and output.dtype not in usual.dtypes:
                dtypes[row.layer] = f"from {min(usual.dtypes)} to {output.dtype}"
            if step != usual.step and output.device not in usual.devices:
                devices[row.layer] = f"from {min(usual.devices)} to {output.device}"
            usual.dtypes.add(output.dtype)
            usual.devices.add(output.device)
        for code, changes, fix in (
            (
                "dtype-changed",
                dtypes,
                "look for a cast, a batch of another dtype, or a step outside autocast",
            ),
            ("device-changed", devices, "look for a .to() or .cpu() that moves the model and is not undone"),
        ):
            if (layer := self.layers.first_to_end(changes)) is not None:
                message = f"The output of {self.layers.label(layer)} changed {changes[layer]} during training"
                self.findings.add(code, step, layer, message, fix)


def _float16_peak(info: TensorInfo) -> float:
    """A least value that is out of all proportion is a mask."""
    if info.dtype != "float16" or info.min is None or info.max is None or not math.isfinite(info.max):
        return 0.0
    return max(info.max, -info.min if -info.min <= 16 * info.max else 0.0)
