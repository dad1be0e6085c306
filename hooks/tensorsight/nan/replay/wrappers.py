"""A replay stays on one device of one rank, so it goes around what spreads a model over several."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture.layers import PARALLEL
from tensorsight.capture.structures import Rebuilder
from tensorsight.nan.replay.errors import Abandoned


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


def made_local(module: nn.Module, attributes: dict[str, Any]) -> dict[str, Any]:
    """The module's `__dict__` for a replay."""
    if type(module).__name__ == "FullyShardedDataParallel":
        raise Abandoned("a model that FSDP1 has sharded cannot be replayed")
    if any(cls.__name__ == "LightningModule" for cls in type(module).__mro__):
        attributes = {**attributes, "log": _ignore, "log_dict": _ignore}  # they may sum over the ranks
    if (sharding := torch_private.sharding_of(module)) is not None:
        return torch_private.without_sharding(attributes, sharding)
    if not isinstance(module, PARALLEL):
        return attributes
    inner, parameter = module.module, next(module.parameters(), None)

    def forward(*args: Any, **kwargs: Any) -> Any:
        if attributes.get("device_ids") and parameter is not None:
            args, kwargs = Rebuilder((Tensor,), lambda item: item.to(parameter.device)).arguments(
                args, kwargs
            )
        return inner(*args, **kwargs)

    return {**attributes, "forward": forward}
