"""The codes of a run's findings, and the comment that switches a code off on its line."""

import re

IGNORE_COMMENT = re.compile(r"#\s*tensorsight:\s*ignore(?:\s*\[([^\]\n]*)\]?|(?![\w-]))")

HEALTH_CODES = (
    "parameters-not-in-optimizer",
    "unregistered-submodules",
    "optimizer-never-stepped",
    "gradients-zeroed-before-step",
    "gradients-not-zeroed",
    "learning-rate-zero",
    "updates-round-away",
    "clip-before-unscale",
    "ddp-not-synchronised",
    "softmax-before-cross-entropy",
    "sigmoid-before-bce-with-logits",
    "loss-broadcasts",
    "unnormalised-input",
    "same-batch-every-step",
    "graph-retained-across-steps",
    "samples-mix-across-batch",
    "future-tokens-leak",
    "dead-relu",
    "saturated-activation",
    "representation-collapse",
    "training-in-eval-mode",
    "training-mode-in-validation",
    "frozen-batchnorm-updating",
    "no-gradient",
    "vanishing-gradient",
    "exploding-gradient",
    "near-float16-limit",
    "dtype-changed",
    "device-changed",
    "loss-spike",
    "divergence",
)


def is_ignored_on(line: str, code: str) -> bool:
    """Whether a comment on this line of source names the code, or names none."""
    comment = IGNORE_COMMENT.search(line)
    return comment is not None and (comment[1] is None or code in map(str.strip, comment[1].split(",")))
