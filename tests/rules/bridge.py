"""Real torch as the judge: makes real arguments abstract, and checks a rule's claims against a result."""

import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, resolve_name

from tensorsight_server import rules
from tensorsight_server.dims import Dim, substitute_symbols, symbol
from tensorsight_server.values import (
    CONTIGUOUS,
    CPU,
    DTYPES,
    Const,
    Device,
    Int,
    Layout,
    Repeated,
    Rest,
    Seq,
    Slice,
    Tensor,
    Unknown,
    Value,
    lift,
    unknown_tensor,
)

OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "div": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>", "eq": "==", "ne": "!=",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip


class Concrete:
    """Gives the rules every size as a number."""

    def size(self, number):
        return Dim(number)

    def number_of(self, dim):
        return dim.value

    def remember(self, real, claim):
        pass

    def tensor(self, real):
        shape = tuple(map(self.size, real.shape))
        dtype = DTYPES.get(str(real.dtype).removeprefix("torch."))
        if isinstance(real, np.ndarray):
            return Tensor(shape, dtype, CPU, False, kind="array")
        kind = "parameter" if isinstance(real, torch.nn.Parameter) else "tensor"
        device = Device(real.device.type)
        return Tensor(shape, dtype, device, real.requires_grad, real.is_leaf, self.layout(real), kind=kind)

    def layout(self, real):
        if real.layout is not torch.strided or 0 in real.shape:
            return None
        dense = torch.empty(real.shape, device="meta").stride()
        if real.stride() == dense:
            return CONTIGUOUS
        if 1 in real.shape or 0 in real.stride():
            return None
        order = tuple(sorted(range(real.ndim), key=lambda axis: -real.stride(axis)))
        strides = None if real.permute(order).is_contiguous() else tuple(map(Dim, real.stride()))
        return Layout(() if order == tuple(range(real.ndim)) else order, strides)

    def value(self, real):
        if isinstance(real, torch.Tensor | np.ndarray):
            return self.tensor(real)
        if isinstance(real, tuple | list):
            kind = "size" if isinstance(real, torch.Size) else "list" if isinstance(real, list) else "tuple"
            return Seq(tuple(map(self.value, real)), kind)
        if isinstance(real, slice):
            return Slice(*map(self.value, (real.start, real.stop, real.step)))
        if isinstance(real, torch.dtype | torch.memory_format):
            return rules.constant(str(real)) or Unknown("a rare dtype")
        if isinstance(real, type) and issubclass(real, np.generic):
            return DTYPES[np.dtype(real).name]
        if isinstance(real, torch.device):
            return Device(real.type)
        if real is None or real is ... or type(real) in (bool, int, float, complex, str):
            return lift(real)
        return Unknown(f"a {type(real).__name__}")


class Symbolic(Concrete):
    """Hides every size above 0 behind a symbol. With `shared`, equal sizes above 1 are the same symbol."""

    def __init__(self, shared):
        self.shared = shared
        self.numbers = {}
        self.made = {}

    def size(self, number):
        if number < 1 + self.shared:
            return Dim(number)
        if not self.shared or number not in self.made:
            self.made[number] = symbol(f"s{len(self.numbers)}")
            self.numbers[self.made[number].symbol] = Dim(number)
        return self.made[number]

    def number_of(self, dim):
        return None if dim.guessed else substitute_symbols(dim, self.numbers).value

    def layout(self, real):
        return CONTIGUOUS if super().layout(real) == CONTIGUOUS else None


class Forgetful(Concrete):
    """Forgets a random part of what is known of each tensor."""

    def __init__(self, random):
        self.random = random

    def number_of(self, dim):
        return None if dim.guessed else dim.value

    def tensor(self, real):
        tensor = super().tensor(real)
        if not tensor.shape:
            return tensor  # rules take a tensor that is given an axis to have one
        tensor.layout = None
        start = self.random.randint(0, len(tensor.shape))
        stop = self.random.randint(start, len(tensor.shape))
        choice = self.random.randrange(6)
        if choice == 0:
            return Unknown("forgotten") if tensor.kind != "array" else tensor
        if choice == 1 and tensor.kind != "array":
            return unknown_tensor("forgotten")
        if choice == 2:
            tensor.shape = (*tensor.shape[:start], Rest("forgotten"), *tensor.shape[stop:])
        if choice == 3:
            tensor.dtype = tensor.requires_grad = tensor.leaf = None
        return tensor


class Following(Concrete):
    """Gives the rules their own earlier results, so that they can follow the autograd graph."""

    def __init__(self):
        self.known = {}

    def tensor(self, real):
        return self.known.setdefault(id(real), (real, super().tensor(real)))[1]

    def remember(self, real, claim):
        if isinstance(claim, Tensor):
            self.known[id(real)] = real, claim


def contradictions(claim: Value, real, view: Concrete) -> Iterator[str]:
    """What the abstract value says that is not true of the real one."""
    if isinstance(claim, Unknown):
        return
    if isinstance(real, np.generic):
        real = np.asarray(real) if isinstance(claim, Tensor) else real.item()
    if isinstance(claim, Tensor):
        if not isinstance(real, np.ndarray if claim.kind == "array" else torch.Tensor):
            yield f"a {claim.kind}, but really a {type(real).__name__}"
        elif not (claim.guessed and type(view) is not Concrete):
            yield from _tensor_contradictions(claim, real, view)
    elif isinstance(claim, Seq | Repeated) and not isinstance(real, tuple | list):
        yield f"a sequence, but really a {type(real).__name__}"
    elif isinstance(claim, Repeated):
        if view.number_of(claim.count) not in (None, len(real)):
            yield f"{claim.count} items, but really {len(real)}"
        for item in real:
            yield from contradictions(claim.item, item, view)
    elif isinstance(claim, Seq) and Rest not in map(type, claim.items):
        if len(claim.items) != len(real):
            if not any(map(_is_guess, claim.items)):
                yield f"{len(claim.items)} items, but really {len(real)}"
            return
        for index, (item, real_item) in enumerate(zip(claim.items, real, strict=True)):
            yield from (f"item {index}: {text}" for text in contradictions(item, real_item, view))
        if not all(hasattr(real, name) for name in claim.fields):
            yield f"fields {claim.fields}"
    elif isinstance(claim, Int):
        if not isinstance(real, int) or view.number_of(claim.dim) not in (None, real):
            yield f"{claim.dim}, but really {real}"
    elif isinstance(claim, Const) and claim != Const(real):
        yield f"{claim.value}, but really {real}"


def _is_guess(value):
    return isinstance(value, Tensor) and (
        value.guessed or any(isinstance(axis, Dim) and axis.guessed for axis in value.shape)
    )


def _tensor_contradictions(claim, real, view):
    shape = list(real.shape)
    if claim.rest:
        at = claim.shape.index(claim.rest)
        if len(shape) >= len(claim.shape) - 1:
            shape[at : len(shape) - (len(claim.shape) - at - 1)] = [None]
    fits = len(shape) == len(claim.shape) and all(
        isinstance(axis, Rest) or view.number_of(axis) in (None, size)
        for axis, size in zip(claim.shape, shape, strict=True)
    )
    if not fits:
        yield f"shape {claim.shape}, but really {tuple(real.shape)}"
    if claim.dtype and claim.dtype.name != str(real.dtype).removeprefix("torch."):
        yield f"dtype {claim.dtype}, but really {real.dtype}"
    if claim.kind == "array":
        return
    if claim.device and claim.device.kind != real.device.type:
        yield f"device {claim.device}, but really {real.device}"
    if claim.requires_grad not in (None, real.requires_grad):
        yield f"requires_grad {claim.requires_grad}"
    if claim.leaf and not real.is_leaf:
        yield f"leaf {claim.leaf}"
    if fits and claim.strides and real.numel() and real.layout is torch.strided and type(view) is Concrete:
        for size, claimed, stride in zip(real.shape, claim.strides, real.stride(), strict=True):
            if size > 1 and claimed.value not in (None, stride):
                yield f"strides {claim.strides}, but really {real.stride()}"
                break
        if claim.contiguous not in (None, real.is_contiguous()) and is_complete(claim):
            yield f"contiguous {claim.contiguous}"


def is_complete(claim):
    """Whether every size is a number."""
    if isinstance(claim, Tensor):
        return claim.dims is not None and all(dim.value is not None for dim in claim.dims)
    if isinstance(claim, Seq):
        return all(map(is_complete, claim.items))
    return not isinstance(claim, Unknown | Rest)


def apply(name, args, kwargs) -> rules.Outcome | None:
    """Runs the rule for a function that torch has dispatched. None if there is no rule."""
    site = rules.OpSite(modes=rules.TorchModes(grad_enabled=torch.is_grad_enabled()))
    method = name.removeprefix("torch.Tensor.")
    if method == name:
        name = rules.canonical(name)
        return rules.call_function(site, name, args, kwargs) if rules.has_function(name) else None
    owner = args[0] if isinstance(args[0], Tensor) else unknown_tensor()
    bare = method.strip("_")
    if method.endswith(".__get__"):
        return rules.get_attribute(site, owner, method.removesuffix(".__get__"))
    if method in ("__getitem__", "__setitem__"):
        return (rules.get_item if bare == "getitem" else rules.set_item)(site, owner, *args[1:])
    if method.startswith("__"):
        if bare in OPERATORS or (bare[0] == "i" and bare[1:] in OPERATORS):
            operator = OPERATORS.get(bare) or OPERATORS[bare[1:]]
            return rules.binary(site, operator, owner, args[1], bare not in OPERATORS)
        if bare[0] == "r" and bare[1:] in OPERATORS:
            return rules.binary(site, OPERATORS[bare[1:]], args[1], owner)
        unary = {"invert": "~", "len": "len", "bool": "bool", "int": "int", "float": "float"}.get(bare)
        return rules.unary(site, unary, owner) if unary else None
    return rules.call_method(site, owner, method, args[1:], kwargs) if rules.has_function(name) else None


def describe(real):
    if isinstance(real, torch.Tensor | np.ndarray):
        return f"{str(real.dtype).removeprefix('torch.')}{list(real.shape)}"
    if isinstance(real, dict):
        return ", ".join(f"{name}={describe(value)}" for name, value in real.items())
    return f"({', '.join(map(describe, real))})" if isinstance(real, tuple | list) else repr(real)


def faults_of(outcome, real, view) -> list[str]:
    errors = [problem.message for problem in outcome.problems if problem.severity == "error"]
    return [f"false error: {message}" for message in errors] + list(contradictions(outcome.value, real, view))


@dataclass
class Judge(TorchFunctionMode):
    """Replays every torch call made under it through the rules, once for each view of the arguments."""

    views: object = lambda: [Concrete()]
    faults: list[str] = field(default_factory=list)
    complete: set[str] = field(default_factory=set)
    incomplete: set[str] = field(default_factory=set)
    caught: list[rules.Problem] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = resolve_name(func) or f"torch.{getattr(func, '__name__', '')}"
        call = f"{name}{describe(args)} {describe(kwargs)}"
        try:
            claims = [
                (view, apply(name, view.value(args).items, {key: view.value(v) for key, v in kwargs.items()}))
                for view in self.views()
            ]
        except Exception:
            self.faults.append(f"{call}: {traceback.format_exc(limit=-1)}")
            raise
        first = claims[0][1]
        try:
            with warnings.catch_warnings(action="ignore"):
                real = func(*args, **kwargs)
        except Exception as failure:
            if first and first.problems:
                self.caught += first.problems
            else:
                self.missed.append(f"{call}: {failure}")
            raise
        (self.complete if first and is_complete(first.value) else self.incomplete).add(name)
        for view, outcome in claims if first else ():
            result = args[0] if name.endswith("__setitem__") else real
            for fault in faults_of(outcome, result, view) if outcome else ():
                self.faults.append(f"{call} [{type(view).__name__}]: {fault}")
            view.remember(result, outcome and outcome.value)
            for store, key, value in outcome.op.writes if outcome and outcome.op else ():
                store[key] = value
        return real


def all_views(random):
    return lambda: [Concrete(), Symbolic(random.random() < 0.5), Forgetful(random)]
