"""What PyTorch code commonly means by a name. These only choose made-up arguments, and prove nothing."""

import re

CONFIG = re.compile(r"(\w+_)?(config|cfg|conf|args|opts?|options|hparams|hps|params)")
PLAINLY_A_SIZE = re.compile(r"(?!use_|has_|is_).*_(dim|size|channels|features|len|length|width|units)")
FLAG = re.compile(
    r"(use|is|has|enable|with|do|add|no|return|output|tie)_.*|(.*_)?(bias|causal|training|flag)"
)
FRACTION = re.compile(r"(.*_)?(p?drop(out)?|eps(ilon)?|rate|prob|lr|std|momentum|temperature|decay)(_.*)?")
NOT_A_NUMBER = re.compile(
    r"(.*_)?(act|activation|function|fn|type|name|mode|path|dir|device|dtype|cls|class|implementation)"
)
ONE_NUMBER = re.compile(
    r"(n|num|d|dim)_\w+|(hidden|emb\w*|vocab|batch|block|head|model|intermediate|state|feature|latent)_size"
    r"|(\w+_)?(\w|n\w|dim|chan(nel)?s?|ch|features?|len|length|width|height|depth|units|heads|planes|filters"
    r"|hidden|embd?|rank|classes|vocab)"
)
IMAGE_SIZE = re.compile(r"(img|image)_size")  # where it may be a pair, the image need not be square
NOT_A_SIZE = re.compile(r"(\w+_)?(id|idx|index|axis|seed)")
# Any other default of 0 is an axis, an offset or a flag.
MAY_BE_NONE_OF = re.compile(r"(n|num)_\w+|\w+_(size|channels|features|len|length|width|units|tokens)")
SIZE_ARGUMENT = re.compile(
    r"[HWBTCNDLhwn]|(n|num)_\w+|(\w+_)?(size|len|length|dim|heads|steps|width|height|channels|count)"
)
# No use of these can show how many axes they have, so there is nothing to wait for.
IDS = re.compile(r"(\w+_)?(input|token|token_type|position)_ids")
INPUT_SHAPES = [
    (re.compile(r"(decoder|encoder)_\w*ids"), "B S"),
    (IDS, "B T"),
    (re.compile(r"idx|ids|tokens|text|(trg|tgt|target)_(seq|tokens)"), "B T"),
    (re.compile(r"(src|source)_(seq|tokens)"), "B S"),
    (re.compile(r"encoder_hidden_states"), "B S _"),
    (re.compile(r"hidden_states|inputs_embeds"), "B T _"),
    (re.compile(r"pixel_values|imgs?|images?"), "B C H W"),
]
PER_SAMPLE = re.compile(r"time|time_?steps?|sigmas?|noise_level|(\w+_)?(lengths|lens)")
KERNEL = re.compile(r"(\w+_)?(kernel(_size)?|ksize)")
RANK = re.compile(r"(\w+_)?(n_?)?dims|ndim|(spatial_|conv_)?dimensions?|(conv|spatial)_dim")  # if at most 3
SPATIAL_RANK = re.compile(r"(num_|n_)?spatial_dims")  # even without a default
BATCH = re.compile(r"[Bb]\d*|bs|bsz|sz_b|n_batch|batch\w*")


def usual_axes(name: str) -> list[str] | None:
    """The axes of an input of this name. `_` is one without a usual letter."""
    return next((axes.split() for pattern, axes in INPUT_SHAPES if pattern.fullmatch(name)), None)
