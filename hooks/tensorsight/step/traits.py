"""What the name of a torch function tells about it. Imports no torch."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple

_IGNORED = frozenset(
    "backward size dim numel stride tolist numpy data_ptr element_size untyped_storage is_floating_point"  # noqa: SIM905
    " is_contiguous is_complex retain_grad share_memory_ pin_memory record_stream __len__ __bool__"
    " __int__ __index__ __array__ __deepcopy__ __reduce_ex__ __setstate__ __hash__ __dlpack__"
    " __delete__ _set_grad_enabled".split()
)
_RECORDED_PROPERTIES = frozenset({"T", "mT", "H", "mH", "data", "real", "imag", "grad"})
INSPECTIONS = frozenset({"item", "__float__", "__format__", "__repr__", "isnan", "isinf", "isfinite"})
ASSERTS_FINITE = frozenset({"binary_cross_entropy", "multinomial"})
_IN_PLACE = re.compile(
    r".*[^_]_$|register_hook$|__(setitem|i(add|sub|mul|truediv|div|floordiv|pow|mod|and|or|xor))__$"
)
_RANDOM = re.compile(
    r"rand|dropout|normal_?$|uniform|bernoulli|multinomial|poisson|gumbel|rrelu|exponential|gamma$|dirichlet"
    r"|binomial|cauchy|geometric|attention|fractional"
)
_RECEIVES = re.compile(r"all_|reduce|gather|i?recv")  # each writes to its first argument
_LOSS = re.compile(r"_loss$|cross_entropy|^kl_div$")
_RISKY = re.compile(
    r"_*[ri]?(div|truediv|true_divide|log(2|10|1p)?|sqrt|pow|exp|std|var|(std|var)_mean|acos)_*"
)


class Traits(NamedTuple):
    name: str
    in_place: bool
    is_random: bool
    is_loss: bool
    is_risky: bool = False
    asserts_finite: bool = False  # on the device, of its first argument


COLLECTIVE = Traits("collective", False, False, False, False)


@functools.lru_cache(maxsize=2048)
def traits_of(function: Any) -> Traits | None:
    """None for what need not be recorded."""
    name = getattr(function, "__name__", "")
    if name in ("__get__", "__set__"):
        attribute = getattr(function.__self__, "__name__", "")
        if attribute not in _RECORDED_PROPERTIES:
            return None
        return Traits(f".{attribute}", name == "__set__", False, False)
    if "torch.distributed" in (getattr(function, "__module__", None) or ""):
        return COLLECTIVE if _RECEIVES.match(name) else None
    if name in _IGNORED:
        return None
    matches = _IN_PLACE.match(name), _RANDOM.search(name), _LOSS.search(name), _RISKY.fullmatch(name)
    return Traits(name, *map(bool, (*matches, name in ASSERTS_FINITE)))
