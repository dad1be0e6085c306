"""The codes that users may name in settings and ignore comments. A code is never renamed or reused."""

from difflib import get_close_matches

ERRORS = (
    "size-mismatch", "broadcast-mismatch", "rank-mismatch", "bad-axis", "bad-index", "bad-reshape",
    "view-not-contiguous", "not-divisible", "bad-pattern", "bad-argument", "not-a-tensor", "not-a-scalar",
    "dtype-mismatch", "device-mismatch", "inplace-on-leaf", "inplace-breaks-backward", "backward-twice",
    "backward-without-grad", "numpy-needs-detach", "failing-check", "annotation-mismatch",
)  # fmt: skip
WARNINGS = (
    "accidental-broadcast", "misaligned-axes", "batch-size-changed", "scrambled-reshape", "squeezed-batch",
    "shared-memory", "discarded-result", "softmax-before-cross-entropy", "sigmoid-before-bce-with-logits",
    "unregistered-submodules", "gradients-zeroed-before-step", "samples-mix-across-batch",
)  # fmt: skip
HINTS = ("wrong-shape-comment", "unknown-code")

CODES = (*ERRORS, *WARNINGS, *HINTS)


def complaint(code: str) -> str:
    """What to say of a code that is not one."""
    near = get_close_matches(code, CODES, 1)
    return f"`{code}` is not a tensorsight code" + (f": did you mean `{near[0]}`?" if near else "")
