"""Adds the devices `sim:0` and `sim:1` to a CPU build of torch. The first import compiles them with g++.

Each has its own autograd thread and generator. `waits` counts blocking reads, and setting `broken` makes
every op fail, as after a device-side assert. Above a `limit` of `live` bytes, allocations are `refused`.
There are no streams, asynchrony, graphs or collectives.
"""

import contextlib
import ctypes
import hashlib
import os
import subprocess
import types
from pathlib import Path

import torch

from tests.local import ROOT


def build():
    source, home = Path(__file__).with_suffix(".cpp"), Path(torch.__file__).parent
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:8]
    library = ROOT / ".tools" / f"simdev-{torch.__version__}-{digest}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")  # two workers may get here at once
        flags = ["-std=c++20", "-w", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib"]
        subprocess.run(["g++", *flags, source, "-o", draft, "-lc10", "-ltorch_cpu"], check=True)
        draft.replace(library)
    return str(library)


def index_of(device):
    return device if isinstance(device, int) else torch.device(device).index or 0


def seed_all(seed):
    for index in (0, 1):
        torch.ops.sim.set_rng(index, torch.Generator().manual_seed(seed + index).get_state())


def linear_under_autocast(*args):
    dtype = torch.get_autocast_dtype("sim")
    with torch.autocast("sim", enabled=False):
        return torch.nn.functional.linear(*[item if item is None else item.to(dtype) for item in args])


def by_way_of_cpu(op):
    """For an op that the generic fallback cannot serve."""

    def run(*args):
        before, device = waits.value, args[0].device
        result = op(*[item.cpu() if isinstance(item, torch.Tensor) else item for item in args])
        waits.value = before
        if isinstance(result, torch.Tensor):
            return result.to(device)
        return tuple(item if item is None else item.to(device) for item in result)

    return run


LIBRARY = build()
torch.utils.rename_privateuse1_backend("sim")
torch.ops.load_library(LIBRARY)
waits, live, peak, broken, limit, refused = (
    ctypes.c_long.in_dll(ctypes.CDLL(LIBRARY), f"sim_{name}")
    for name in ("waits", "live", "peak", "broken", "limit", "refused")
)

module = types.ModuleType("torch.sim")
vars(module).update(
    is_available=lambda: True,
    is_initialized=lambda: True,
    _initialized=True,
    device_count=lambda: 2,
    current_device=lambda: 0,
    _is_in_bad_fork=lambda: False,
    device=lambda device: contextlib.nullcontext(),
    synchronize=lambda device=None: None,
    get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
    get_rng_state=lambda device="sim": torch.ops.sim.rng(index_of(device)),
    set_rng_state=lambda state, device="sim": torch.ops.sim.set_rng(index_of(device), state),
    memory_stats=lambda device: {
        "allocated_bytes.all.current": live.value,
        "allocated_bytes.all.peak": peak.value,
    },
    manual_seed_all=seed_all,
)
torch._register_device_module("sim", module)
torch.utils.generate_methods_for_privateuse1_backend()

kernels = torch.library.Library("aten", "IMPL")
kernels.impl("linear", linear_under_autocast, "AutocastPrivateUse1")
for name in ("mse_loss", "smooth_l1_loss", "convolution", "convolution_backward"):
    kernels.impl(name, by_way_of_cpu(getattr(torch.ops.aten, name)), "PrivateUse1")
