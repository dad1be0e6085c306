"""Saves the inputs of a step beside its trace, for `save_batch`."""

from __future__ import annotations

import torch
from torch import Tensor

from tensorsight.capture.structures import Rebuilder
from tensorsight.console import say
from tensorsight.step.held import Held
from tensorsight.step.tape import Ref, Tape
from tensorsight.torch_private import Unobserved
from tensorsight.trace.writer import TraceWriter


def save_batch(writer: TraceWriter, step: int, tape: Tape) -> str | None:
    """Returns the file's path, or None after a warning."""

    def value_of(item: Held | Ref) -> Tensor | None:
        return item.value.detach().cpu().clone() if isinstance(item, Held) else None

    rank = f"-rank-{writer.header.rank}" if writer.header.world_size > 1 else ""
    path = writer.run_folder / f"batch-step-{step}{rank}.pt"
    try:
        with Unobserved():
            calls = [
                {"name": entry.name, "args": args, "kwargs": kwargs}
                for entry in tape.entries
                if entry.is_call or any(not held.tensor.requires_grad for held in entry.held)
                for args, kwargs in [Rebuilder((Held, Ref), value_of)(entry.arguments, 8)]
            ]
            torch.save({"step": step, "calls": calls}, path)
    except Exception as error:
        say(f"cannot save the batch in {path}: {error}")
        return None
    return str(path)
