"""Every rule and layer class. Importing a family's module is what registers it."""

from .core.registry import RULES
from .layers import criteria, dense, norms, recurrent, spatial, transformers  # noqa: F401
from .layers.registry import LAYERS
from .ops import (  # noqa: F401
    activations,
    arrays,
    attention,
    attributes,
    complex_parts,
    conversion,
    convolution,
    creation,
    derivatives,
    diagonals,
    distributions,
    einops,
    einsum,
    fourier,
    gathering,
    joining,
    linalg,
    losses,
    mutation,
    normalization,
    permuting,
    placement,
    pointwise,
    products,
    reductions,
    resampling,
    reshaping,
    sampling,
    sparse,
)

__all__ = ["LAYERS", "RULES"]
