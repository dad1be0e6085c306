"""The grad, inference, autocast and function modes that a call runs under."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator

import torch

from tensorsight import torch_private

_WITHOUT_AUTOCAST = {"cpu": None, "cuda": None}  # the kinds that one cheap call can vouch for


@functools.lru_cache(maxsize=64)
def _autocast_kinds(devices: frozenset[torch.device]) -> tuple[str, ...]:
    return tuple(filter(torch.amp.is_autocast_available, {"cpu", *[device.type for device in devices]}))


class Modes:
    __slots__ = ("_is_plain", "autocast", "functions", "grad", "inference")

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self.grad, self.inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self.functions = torch_private.users_modes()  # such as that of a default device
        self.autocast = {
            kind: torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
            for kind in _autocast_kinds(frozenset(devices))
        }
        self._is_plain = self.autocast.items() <= _WITHOUT_AUTOCAST.items()

    @staticmethod
    def now(devices: frozenset[torch.device]) -> Modes:
        """The same object as last time, if nothing has changed and the user has no function mode on."""
        latest = _latest.get(devices)
        has_functions = torch_private.mode_count() and torch_private.users_modes()
        if latest is not None and not has_functions and latest.are_current():
            return latest
        modes = Modes(devices)
        if not has_functions:
            _latest[devices] = modes
        return modes

    def are_current(self) -> bool:
        if not self._is_plain or torch_private.is_any_autocast_on():
            for kind, dtype in self.autocast.items():
                if dtype is not (torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None):
                    return False
        return self.grad is torch.is_grad_enabled() and self.inference is torch.is_inference_mode_enabled()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch_private.only_modes(self.functions))
            stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            for kind, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(kind, dtype, dtype is not None, cache_enabled=False))
            yield


_latest: dict[frozenset[torch.device], Modes] = {}
