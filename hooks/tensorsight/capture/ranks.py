"""Which run a process belongs to, and as which rank. Imports no torch, and waits for no other rank."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from tensorsight.trace import layout

STORE_SECONDS = 5.0
_STORE_KEY = "tensorsight/run"


class RankInRun(NamedTuple):
    run: str | None = None  # None for a new name
    rank: int = 0
    world_size: int = 1


def from_environment() -> RankInRun:
    """As torchrun, accelerate and DeepSpeed set it."""
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size) > 1):
        return RankInRun()
    return RankInRun(_name_on_this_node(), int(rank), int(world_size))


def _name_on_this_node() -> str | None:
    """torchrun makes a folder for each launch, so its workers can derive one name before they meet."""
    with contextlib.suppress(OSError, IndexError):
        attempt = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents[1]
        tag = f"{zlib.crc32(os.fsencode(attempt)) & 0xFFFF:04x}"
        return layout.new_run_name(sys.argv[0], attempt.stat().st_mtime, tag)
    return None


def agree_on_name(store: Any, proposal: str) -> str:
    """The proposal of the first rank to make one. A slow or broken store costs only the shared name."""
    names = [proposal]

    def ask() -> None:
        with contextlib.suppress(Exception):
            name = store.compare_set(_STORE_KEY, "", proposal).decode()
            if name and name == os.path.basename(name):
                names.append(name)

    thread = threading.Thread(target=ask, name="tensorsight-store", daemon=True)
    thread.start()
    thread.join(STORE_SECONDS)
    return names[-1]
