"""The one name by which rules know each function, and the constants of torch and NumPy."""

import math
import re
from functools import lru_cache

from ...values import DTYPES, NONE, Const, Value
from .promotion import ALIASES

_MOVED = {
    "torch.nn.parameter.Parameter": "torch.nn.Parameter",
    "torch.nn.parameter.Buffer": "torch.nn.Buffer",
    "torch.autograd.variable.Variable": "torch.autograd.Variable",
    "torch._tensor.Tensor": "torch.Tensor",
}
_PREFIXES = (
    (re.compile(r"torch\.nn\.modules\.(?:[a-z_]+\.)?(?=[A-Z])"), "torch.nn."),
    (re.compile(r"torch\.(?:functional|_VF|_C\._VariableFunctions)\."), "torch."),
    (re.compile(r"torch\.distributions\.[a-z_]+\."), "torch.distributions."),
    (re.compile(r"torch\._C\._nn\."), "torch.nn.functional."),
    (re.compile(r"einops\.(?:einops|packing)\."), "einops."),
)

_TORCH_TYPES = {name: name for name in DTYPES} | ALIASES
_NUMPY_TYPES = {name: name for name in DTYPES} | {
    "bool_": "bool", "int_": "int64", "intp": "int64", "longlong": "int64", "intc": "int32",
    "half": "float16", "single": "float32", "double": "float64", "ubyte": "uint8",
}  # fmt: skip
_CONSTANTS: dict[str, Value] = {
    **{f"torch.{alias}": DTYPES[name] for alias, name in _TORCH_TYPES.items()},
    **{f"numpy.{alias}": DTYPES[name] for alias, name in _NUMPY_TYPES.items()},
    **{
        f"{package}.{name}": Const(getattr(math, name))
        for package in ("torch", "numpy")
        for name in ("pi", "e", "inf", "nan")
    },
    **{
        f"torch.{name}": Const(f"torch.{name}")
        for name in ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
    },
    "torch.newaxis": NONE,
    "numpy.newaxis": NONE,
}


@lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    for pattern, prefix in _PREFIXES:
        if match := pattern.match(name):
            return prefix + name[match.end() :]
    return _MOVED.get(name, name)


def constant(name: str) -> Value | None:
    return _CONSTANTS.get(name)
