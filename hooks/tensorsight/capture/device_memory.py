"""How much memory is in use, by the allocator's own count. Asking does not wait for the device."""

from __future__ import annotations

from typing import NamedTuple

import torch


class MemoryLevel(NamedTuple):
    used: int
    peak: int | None  # so far; we never reset it, since the user may be reading it too


def level_of(device: torch.device) -> MemoryLevel | None:
    """The CPU's allocator keeps no count, so there it is the resident memory of the process, on Linux."""
    if device.type == "cpu":
        status = _kibibytes_in("/proc/self/status")
        return MemoryLevel(status["VmRSS"], status.get("VmHWM")) if "VmRSS" in status else None
    module = getattr(torch, device.type, None)
    if device.type == "mps":
        return MemoryLevel(torch.mps.current_allocated_memory(), None)
    if module is None or not hasattr(module, "memory_stats"):
        return None
    counts = module.memory_stats(device)
    used = counts.get("allocated_bytes.all.current")
    return None if used is None else MemoryLevel(used, counts.get("allocated_bytes.all.peak"))


def host_capacity() -> int | None:
    sizes = _kibibytes_in("/proc/meminfo")
    return sizes["MemTotal"] + sizes.get("SwapTotal", 0) if "MemTotal" in sizes else None


def _kibibytes_in(path: str) -> dict[str, int]:
    """The sizes in one of Linux's tables, in bytes."""
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            rows = [line.split() for line in file if line.endswith(" kB\n")]
    except OSError:
        return {}
    return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows if len(row) == 3 and row[1].isdigit()}
