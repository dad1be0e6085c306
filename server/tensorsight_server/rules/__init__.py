"""Shape rules for torch, einops and NumPy. They see values, never syntax, and never raise.

Names are dotted and `canonical`: "torch.cat", "torch.nn.functional.linear", "torch.nn.Linear",
"einops.rearrange", "numpy.zeros". Arguments are frozen values: lists as `Seq` or `Repeated`.

    constant(name)                               dtypes, `numpy.newaxis`, `torch.pi`; None for other names
    has_function(name), is_layer(name)           `has_function` is true of layer classes too
    call_function(site, name, args, kwargs)      a layer class gives a `TorchLayer`
    get_attribute(site, owner, name)             of a Tensor, Layer, DType or Device; None for a method
    set_attribute(site, owner, name, value)      `x.requires_grad = True`, `layer.weight = w`
    call_method(site, owner, name, args, kwargs) a layer is called as "forward"; also "to", "half", ...
    binary(site, "+", left, right, in_place)     one side is a Tensor; comparisons too
    unary(site, "-", tensor)                     also "+", "~", "abs", "len", "iter", "bool", "int", "float"
    get_item(site, tensor, index), set_item(site, tensor, index, value)
    parameters(layer)                            by dotted name; an `Unknown` may or may not be there

Every call gives an `Outcome`: the value, at most one problem, the facts that the call taught about free
inputs, and the new state of a receiver that was changed in place. Its `op` lists any other changes. What a
rule cannot tell is an `Unknown`, or a tensor whose `Rest` has the reason. In a `OpSite`, the receiver or left
side is argument 0, an index is 1 and a stored value 2; in a call of a layer the layer is not counted. No
problem rests on a guessed size or rank, but it is the caller's to drop those in code that may not run.
"""

from .calls import (
    Outcome,
    as_guess,
    binary,
    call_function,
    call_method,
    get_attribute,
    get_item,
    has_function,
    is_layer,
    parameters,
    set_attribute,
    set_item,
    unary,
)
from .core.names import canonical, constant
from .core.records import CALLEE, Fix, Key, OpSite, Problem, TorchModes

__all__ = [
    "CALLEE", "Fix", "Key", "OpSite", "Outcome", "Problem", "TorchModes", "as_guess", "binary",
    "call_function", "call_method", "canonical", "constant", "get_attribute", "get_item", "has_function",
    "is_layer", "parameters", "set_attribute", "set_item", "unary",
]  # fmt: skip
