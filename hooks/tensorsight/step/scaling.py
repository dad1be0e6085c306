"""What a GradScaler does to a backward. The step's check reports losses and gradients without it."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.structures import tensors_among, tensors_in
from tensorsight.capture.weak import WeakIdMap


class Scaling:
    def __init__(self) -> None:
        self._latest: Tensor | None = None  # the scale, if a loss was scaled since the last backward
        self._scaled: WeakIdMap[tuple[Tensor, Tensor]] = WeakIdMap()

    def began(self, args: Args, kwargs: Kwargs) -> Finish:
        def finish(result: Any, error: BaseException | None) -> None:
            scale = torch_private.loss_scale(args[0])
            if error is None and scale is not None and args[0].is_enabled():
                self._latest = scale
                losses = tensors_among(args[1:], kwargs)
                for scaled, loss in zip(tensors_in(result), losses, strict=False):
                    self._scaled.set(scaled, (loss, scale))

        return finish

    def undo(self, losses: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        """The losses of a backward before they were scaled, and the scale."""
        scale, self._latest = self._latest, None
        unscaled = []
        for loss in losses:
            if (known := self._scaled.get(loss)) is not None:
                loss, scale = known
            elif scale is not None and type(loss) is Tensor:  # as in `scaler.scale(loss) / batches`
                with torch_private.Unobserved():
                    loss = loss / scale.to(loss.device)
            unscaled.append(loss)
        return unscaled, scale
