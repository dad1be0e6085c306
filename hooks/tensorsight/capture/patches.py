"""Patches torch, process-wide. Nothing is stored on a model, so it pickles and copies as ever.

Each patch asks the listener before the call. An answer of None lets the call through; any other is called
when it ends. A fault in the listener is handed to `on_fault` and never reaches the user's code.
"""

from __future__ import annotations

import contextlib
import functools
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from tensorsight import torch_private
from tensorsight.capture import signals, users_warnings, weak
from tensorsight.capture.frames import hide_our_frames
from tensorsight.capture.objects import ABSENT
from tensorsight.options import STOPS
from tensorsight.torch_private import are_functions_on, never_compiled, set_compiler

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Finish = Callable[[Any, BaseException | None], None]  # takes the result, or the exception


class Listener:
    """Is asked before torch's calls, and ignores them. There are two: the training loop's, and a replay."""

    is_resting = False  # inside a call whose inner calls are of no interest, so it is not even asked

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """`nn.Module.__call__`. As in the other methods, `args[0]` is the object."""

    def function_applied(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """`apply` of a custom `autograd.Function`."""

    def backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """`torch.autograd.backward`."""

    def tensor_backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """Just before `backward_called`, and before torch hands the call to a function mode."""

    def grad_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """`torch.autograd.grad`."""

    def loss_scaled(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """`GradScaler.scale`."""

    def gradients_zeroed(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """`zero_grad` of an optimizer or a module."""

    def compiled_called(self, function: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        """What `torch.compile` has made of `function`."""

    def indices_drawn(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """A DataLoader's iterator asks its sampler."""

    def batch_taken(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """Its `__next__`."""

    def group_set(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """The last thing that `init_process_group` does."""

    def scatter_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        """A reduce-scatter."""

    def before_update(self, args: Args, kwargs: Kwargs) -> None:
        """An optimizer's `step`."""

    def after_update(self, args: Args, kwargs: Kwargs) -> None:
        """The same, once it has returned."""


@contextlib.contextmanager
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if vars(owner)[name] is replacement:  # else somebody has patched over ours, and still calls it
            setattr(owner, name, original)


class _OnInstances:
    """A patched method whose class still gives the original: `__torch_function__` looks that up in tables."""

    def __init__(self, original: Callable[..., Any], patched: Callable[..., Any]) -> None:
        self._original, self._patched = original, patched

    @never_compiled
    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return types.MethodType(self._patched, instance) if instance is not None else self._original


@functools.cache
def _own_code(code: types.CodeType, event: str) -> types.CodeType:
    """The same object for an event in every watch: the profiler remembers the first that it meets."""
    return code.replace(co_qualname=event)


class Patches:
    """Tells `listener` of torch's calls, from `install` until `remove`."""

    def __init__(self, on_fault: Callable[[Exception], None], on_interrupt: Callable[[], None]) -> None:
        """`on_interrupt`: a signal's exception has cut the listener short, and goes on to the program."""
        self.listener, self._on_fault, self._on_interrupt = Listener(), on_fault, on_interrupt
        self.undo = contextlib.ExitStack()
        self.meets_compiler = False  # compiled code has run, so the compiler may be on when we are called

    def install(self) -> None:
        weak.hide_from(torch.utils)
        if show := vars(warnings).get(users_warnings.SHOW):
            self.undo.enter_context(
                replaced(warnings, users_warnings.SHOW, users_warnings.at_callers_line(show))
            )
        self._patch(torch.nn.Module, "__call__", "module_called")
        self._patch(torch.autograd.Function, "apply", "function_applied")
        self._patch(torch.autograd, "backward", "backward_called")
        self._patch(torch.Tensor, "backward", "tensor_backward_called")
        self._patch(torch.autograd, "grad", "grad_called")
        self._patch(torch.amp.GradScaler, "scale", "loss_scaled")
        self._patch(torch.optim.Optimizer, "zero_grad", "gradients_zeroed")
        self._patch(torch.nn.Module, "zero_grad", "gradients_zeroed")
        self.undo.callback(register_optimizer_step_pre_hook(self._step_hook("before_update")).remove)
        self.undo.callback(register_optimizer_step_post_hook(self._step_hook("after_update")).remove)
        if torch_private.LOADER_ITERATOR is not None:
            self._patch(torch_private.LOADER_ITERATOR, "_next_index", "indices_drawn")
            self._patch(torch_private.LOADER_ITERATOR, "__next__", "batch_taken")
        if torch_private.GROUP_SETTER[0] is not None:
            self._patch(*torch_private.GROUP_SETTER, "group_set")
            for name in {"reduce_scatter_single", "reduce_scatter_tensor"} & set(vars(torch.distributed)):
                self._patch(torch.distributed, name, "scatter_called")

    def mute(self) -> None:
        self.listener = Listener()

    def remove(self) -> None:
        self.mute()  # somebody may still hold a patched function, as `f = MyFunction.apply` does
        self.undo.close()

    @contextlib.contextmanager
    def redirected(self, listener: Listener) -> Iterator[None]:
        earlier, self.listener = self.listener, listener
        try:
            yield
        finally:
            if self.listener is listener:
                self.listener = earlier

    @never_compiled
    def guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        compiler = set_compiler(None) if self.meets_compiler else None
        grad, functions = is_grad_enabled(), are_functions_on()
        try:
            return action(*arguments)
        except STOPS:
            raise
        except BaseException as fault:
            if isinstance(fault, Exception) and not signals.raised_by_handler(fault):
                self._on_fault(fault)
                return None
            with contextlib.suppress(Exception):
                self._on_interrupt()
            torch_private.restore_switches(grad=grad, functions=functions)
            raise
        finally:
            if compiler is not None:
                set_compiler(compiler)

    def _patch(self, owner: Any, name: str, event: str) -> None:
        original = vars(owner)[name]
        patched: Any
        if isinstance(original, classmethod):
            patched = classmethod(self._wrap(original.__func__, event))
        elif isinstance(original, types.ClassMethodDescriptorType):  # one that is written in C
            patched = classmethod(self._wrap(original, event))
        elif isinstance(original, types.FunctionType) or not isinstance(owner, type):
            patched = self._wrap(original, event)
        else:
            return  # a wrapper might bind differently, and break the user's call
        if owner is torch.Tensor:
            patched = _OnInstances(original, patched)
        self.undo.enter_context(replaced(owner, name, patched))

    def _wrap(self, original: Callable[..., Any], event: str) -> Callable[..., Any]:
        patches, is_inner = self, event in ("module_called", "function_applied")

        # The profiler takes any frame of this code for a module's call, and its `self` for the module.
        def watched(self: Any = ABSENT, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return original(*args, **kwargs) if self is ABSENT else original(self, *args, **kwargs)
            finish = None
            try:
                if is_inner and patches.listener.is_resting:
                    return original(self, *args, **kwargs)
                args = args if self is ABSENT else (self, *args)
                finish = patches.guarded(getattr(patches.listener, event), args, kwargs)
                result = original(*args, **kwargs)
            except BaseException as error:
                if finish is not None:
                    patches.guarded(finish, None, error)
                patches.guarded(hide_our_frames, error)
                raise
            if finish is not None:
                patches.guarded(finish, result, None)
            return result

        watched.__code__ = _own_code(watched.__code__, event)
        return functools.wraps(original)(never_compiled(watched))

    def _step_hook(self, event: str) -> Callable[..., None]:
        @never_compiled
        def hook(optimizer: torch.optim.Optimizer, args: Args, kwargs: Kwargs) -> None:
            if not is_dynamo_compiling():
                self.guarded(getattr(self.listener, event), args, kwargs)

        return hook
