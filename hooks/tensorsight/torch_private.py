"""Every private torch API that we use. Each is probed here: a missing one costs a feature, with a warning."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

import torch
import torch.fx
from torch.overrides import TorchFunctionMode

missing: dict[str, str] = {}  # an API, and what is lost without it


def _probe(path: str, feature: str, fallback: Any) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        missing[f"torch.{path}"] = feature
        return fallback


def _norms(tensors: list[torch.Tensor], order: int, dtype: torch.dtype | None = None) -> list[torch.Tensor]:
    return [torch.linalg.vector_norm(tensor, order, dtype=dtype) for tensor in tensors]


def _products(tensors: list[torch.Tensor], factor: int) -> list[torch.Tensor]:
    return [tensor * factor for tensor in tensors]


REPLAY, _BACKWARD, _SPEED = "the exact op of a NaN", "the line of a NaN in backward", "some speed"
_ALONGSIDE = "keeping out of torch's own modes and transforms"
_COMPILED, _RANKS = "keeping out of torch.compile's way", "gathering the ranks in one run"
_nothing = contextlib.nullcontext

DispatchMode: Any = _probe("utils._python_dispatch.TorchDispatchMode", REPLAY, object)
without_dispatch_modes = _probe("utils._python_dispatch._disable_current_modes", REPLAY, _nothing)
mode_count = _probe("_C._len_torch_function_stack", REPLAY, lambda: 0)
_mode_at = _probe("_C._get_function_stack_at", REPLAY, lambda at: None)
_push_mode = _probe("_C._push_on_torch_function_stack", REPLAY, lambda mode: None)
_pop_mode = _probe("_C._pop_torch_function_stack", REPLAY, lambda: None)
_preserve_version = _probe("autograd._unsafe_preserve_version_counter", REPLAY, _nothing)
next_node_number: Callable[[], int] = _probe("_C._autograd._get_sequence_nr", _BACKWARD, lambda: 0)
running_node: Callable[[], Any] = _probe("_C._current_autograd_node", _BACKWARD, lambda: None)
_graph_task: Callable[[], int] = _probe("_C._current_graph_task_id", _ALONGSIDE, lambda: -1)
_transforms_active = _probe("_C._are_functorch_transforms_active", _ALONGSIDE, lambda: False)
_tracing_state = _probe("_C._get_tracing_state", _ALONGSIDE, lambda: None)
_dispatch_mode = _probe("_C._get_dispatch_mode", _ALONGSIDE, lambda key: None)
_mode_keys = _probe("_C._TorchDispatchModeKey", _ALONGSIDE, None)
_TRACING_MODES = (_mode_keys.FAKE, _mode_keys.PROXY) if _mode_keys else ()
without_function_modes = _probe("_C.DisableTorchFunction", _ALONGSIDE, _nothing)
are_functions_on = _probe("_C._is_torch_function_enabled", _ALONGSIDE, lambda: False)
_without_dispatch = _probe("_C._DisableTorchDispatch", _ALONGSIDE, _nothing)
dispatch_depth = _probe("_C._len_torch_dispatch_stack", _SPEED, lambda: 1)
is_any_autocast_on: Callable[[], bool] = _probe("_C._is_any_autocast_enabled", _SPEED, lambda: True)
_set_grad_enabled = _probe("_C._set_grad_enabled", _SPEED, torch.set_grad_enabled)
_PLAIN_DISPATCH = _probe("Tensor.__torch_dispatch__", _ALONGSIDE, None)
is_symbolic_zero = _probe("Tensor._is_zerotensor", _BACKWARD, lambda tensor: False)  # it has no memory
foreach_norm = _probe("_foreach_norm", _SPEED, _norms)
foreach_mul = _probe("_foreach_mul", _SPEED, _products)

_compiler_state, _cuda_state = vars(torch.compiler), vars(torch.cuda)
_fx_state = vars(_probe("fx._symbolic_trace", _ALONGSIDE, object))
_frame_hooks = _probe("_C._dynamo.eval_frame", _COMPILED, None)
_skip_frames = getattr(_frame_hooks, "set_code_exec_strategy", None)
set_compiler = _probe("_C._dynamo.eval_frame.set_eval_frame", _COMPILED, lambda callback: None)
KNOWN_MODULE_CALL = "torch._dynamo.variables.nn_module", "unpatched_nn_module_call"
COMPILER_SWITCH = "torch._dynamo.eval_frame", "_maybe_set_eval_frame"

GROUP_SETTER: tuple[Any, str] = None, "_update_default_pg"  # what `init_process_group` ends by calling
if torch.distributed.is_available():
    default_store = _probe("distributed.distributed_c10d._get_default_store", _RANKS, lambda: None)
    if _probe("distributed.distributed_c10d._update_default_pg", _RANKS, None):
        GROUP_SETTER = torch.distributed.distributed_c10d, GROUP_SETTER[1]

LOADER_ITERATOR = _probe("utils.data.dataloader._BaseDataLoaderIter", "the index of a bad sample", None)

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Unobserved:
    """Our own ops go in here: autograd does not see them, nor do the user's modes or ours."""

    __slots__ = ("_dispatch", "_functions", "_grad")

    def __enter__(self) -> None:
        self._functions = without_function_modes()
        self._functions.__enter__()
        self._dispatch = _without_dispatch() if dispatch_depth() else None
        if self._dispatch is not None:
            self._dispatch.__enter__()
        self._grad = torch.is_grad_enabled()
        _set_grad_enabled(False)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        _set_grad_enabled(self._grad)
        if self._dispatch is not None:
            self._dispatch.__exit__(None, None, None)
        self._functions.__exit__(None, None, None)


def restore_switches(*, grad: bool, functions: bool) -> None:
    """After a Ctrl-C, which may have come inside `Unobserved`'s own methods and left either one off."""
    _set_grad_enabled(grad)
    if functions:
        without_function_modes().__exit__(None, None, None)  # one that was never entered goes back to on


def in_backward() -> bool:
    """Whether autograd is running this code, as it does a hook or a checkpoint's recomputation."""
    return _graph_task() != -1


def is_transformed() -> bool:
    """Whether a compiler, jit.trace, export, fx or torch.func is running the code, on stand-in tensors."""
    if _transforms_active() or _tracing_state() is not None or _compiler_state.get("_is_compiling_flag"):
        return True
    if _cuda_state.get("_initialized") and torch.cuda.is_current_stream_capturing():
        return True  # a readback would end the capture of a CUDA graph
    if _fx_state.get("CURRENT_PATCHER") is not None:
        return True
    return dispatch_depth() > 0 and any(_dispatch_mode(key) is not None for key in _TRACING_MODES)


def insert_mode(mode: TorchFunctionMode) -> None:
    """Put a function mode below the user's, whose `with` blocks pop the top, but above a default device's."""
    _rearrange_modes(mode, insert=True) if mode_count() else _push_mode(mode)


def remove_mode(mode: TorchFunctionMode) -> None:
    if (count := mode_count()) > 1:
        _rearrange_modes(mode, insert=False)
    elif count and (other := _pop_mode()) is not mode:
        _push_mode(other)


def users_modes() -> list[Any]:
    """The function modes that are on, the outermost first, without ours."""
    stack = map(_mode_at, range(mode_count()))
    return [mode for mode in stack if not type(mode).__module__.startswith("tensorsight.")]


@contextlib.contextmanager
def only_modes(modes: list[Any]) -> Iterator[None]:
    """These function modes are on in here, and no others."""

    def replace(stack: list[Any]) -> list[Any]:
        earlier = [_pop_mode() for _ in range(mode_count())][::-1]
        for mode in stack:
            _push_mode(mode)
        return earlier

    earlier = replace(modes)
    try:
        yield
    finally:
        replace(earlier)


def _rearrange_modes(mode: TorchFunctionMode, *, insert: bool) -> None:
    others = [other for other in [_pop_mode() for _ in range(mode_count())] if other is not mode]
    others.reverse()
    if insert:
        # `set_default_device` wants its mode at the bottom. That of `with torch.device` is popped.
        others.insert(int(bool(others) and hasattr(others[0], "old_device")), mode)
    for other in others:
        _push_mode(other)


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    """Whether this is a subclass whose data lives elsewhere, such as a DTensor or a fake tensor."""
    return type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH


def version(tensor: torch.Tensor) -> int | None:
    """Counts in-place changes. Tensors made under inference_mode have no counter."""
    return None if tensor.is_inference() else tensor._version


version_in_graph: Callable[[torch.Tensor], int] = operator.attrgetter("_version")  # of one with a `grad_fn`


@contextlib.contextmanager
def version_kept(tensor: torch.Tensor) -> Iterator[None]:
    with _nothing() if tensor.is_inference() else _preserve_version(tensor):
        yield


def gradient_hooks(tensor: torch.Tensor) -> list[Callable[..., Any]]:
    return list((tensor._backward_hooks or {}).values())


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def sparse_values(tensor: torch.Tensor) -> torch.Tensor:
    """The stored values, without coalescing."""
    return tensor._values() if tensor.layout == torch.sparse_coo else tensor.values()


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


@functools.lru_cache(maxsize=1024)
def _saved_slots(node_class: type) -> tuple[str, ...]:
    return tuple(name for name in dir(node_class) if name.startswith("_raw_saved_"))


def saved_by(node: Any) -> list[Any]:
    """What an autograd node keeps for its backward, as SavedTensors. Nothing is unpacked or checked."""
    found: list[Any] = []
    for name in _saved_slots(node.__class__):
        try:
            saved = getattr(node, name)
        except RuntimeError:  # a list that a backward has freed
            continue
        found += saved if type(saved) is tuple else [saved]
    return found if not found or hasattr(found[0], "unpack_hook") else []


def unpacking_error(node: Any) -> str:
    """What a backward through this node would raise about its saved tensors. No hook of theirs runs."""
    if any(saved.unpack_hook is not None for saved in saved_by(node)):
        return ""
    for name in _saved_slots(node.__class__):
        try:
            getattr(node, "saved_tensors" if name == "_raw_saved_tensors" else name.removeprefix("_raw"))
        except RuntimeError as error:
            return str(error)
        except AttributeError:
            continue
    return ""


def is_checkpoint_hook(unpack_hook: Any) -> bool:
    return getattr(unpack_hook, "__module__", None) == "torch.utils.checkpoint"


def checkpoint_inputs(unpack_hook: Any) -> list[Any]:
    """The SavedTensors from which the non-reentrant checkpoint with this hook recomputes."""
    owners = [cell.cell_contents for cell in getattr(unpack_hook, "__closure__", None) or ()]
    inputs = [item for owner in owners for item in getattr(owner, "saved_args", ())]
    inputs = [item for item in inputs if hasattr(type(item), "unpack_hook")]
    savers = [owner.input_saver.grad_fn for owner in owners if hasattr(owner, "input_saver")]  # earlier torch
    return inputs + [saved for node in savers for saved in saved_by(node)]


def op_arguments(op: Any) -> list[tuple[str, bool]]:
    """The name of each argument of an ATen op, and whether the op says that it writes to it."""
    return [(item.name, bool(item.alias_info and item.alias_info.is_write)) for item in op._schema.arguments]


members_in = operator.itemgetter("_modules", "_parameters", "_buffers")  # takes a module's `__dict__`


def own_members(module: torch.nn.Module) -> tuple[Any, Any, Any]:
    """A module's own children, parameters and buffers by name. The public iterators are ten times slower."""
    members: tuple[Any, Any, Any] = members_in(attributes_of(module))
    return members


def attributes_of(module: torch.nn.Module) -> dict[str, Any]:
    """What `jit.trace` returns only stands in front of the real module."""
    attributes = module.__dict__
    return attributes if "_modules" in attributes else vars(attributes["_actual_script_module"])


def with_members(attributes: dict[str, Any], parameters: Any, buffers: Any) -> dict[str, Any]:
    """A module's `__dict__` with other parameters and buffers."""
    return {**attributes, "_parameters": parameters, "_buffers": buffers}


def without_step_hooks(attributes: dict[str, Any]) -> dict[str, Any]:
    """An optimizer's `__dict__` without the user's hooks, and without the `step` that a scheduler binds."""
    rest = {name: value for name, value in attributes.items() if name != "step"}
    return {**rest, "_optimizer_step_pre_hooks": {}, "_optimizer_step_post_hooks": {}}


def loss_scale(scaler: Any) -> torch.Tensor | None:
    """A GradScaler's scale where it lives: `get_scale` would wait for the device."""
    return getattr(scaler, "_scale", None)


def batch_numbers(iterator: Any) -> tuple[int, int]:
    """Of the batch that a loader is drawing indices for, and of the one that it has just given out."""
    return getattr(iterator, "_send_idx", 0), getattr(iterator, "_rcvd_idx", 1) - 1 if getattr(
        iterator, "_in_order", True
    ) else -1


def dataset_of(iterator: Any) -> Any:
    return iterator._dataset


def starts_tracer(module: object) -> bool:
    """What the older ONNX export wraps a model in."""
    return type(module).__name__ == "ONNXTracedModule"


def is_loss_module(module: object) -> bool:
    return any(cls.__module__ == "torch.nn.modules.loss" for cls in type(module).__mro__)


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module inside what `torch.compile` returns."""
    inner = own_members(module)[0]
    return inner["_orig_mod"] if "_orig_mod" in inner else module  # noqa: SIM401 - scripted: no `get`


def eagerly() -> contextlib.AbstractContextManager[Any]:
    """Compiled code runs as plain Python in here. The compiler is not imported just to be turned off."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else _nothing()


def never_compiled(function: _Function) -> _Function:
    """The compiler passes over its frames, which all models share, but still inlines it into theirs."""
    if _skip_frames is not None:
        actions = _frame_hooks._FrameAction
        _skip_frames(function.__code__, _frame_hooks._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
    elif hasattr(_frame_hooks, "skip_code"):
        _frame_hooks.skip_code(function.__code__)
    return function


def is_compiled_call(frame: FrameType) -> bool:
    """Whether a frame is that of the wrapper that `torch.compile` returns."""
    free = frame.f_code.co_freevars
    return "callback" in free and "fn" in free and frame.f_globals.get("__name__") == COMPILER_SWITCH[0]


def compiled_call_began(frame: FrameType) -> bool:
    return "cleanups" in frame.f_locals


def compiled_call(frame: FrameType) -> tuple[Any, Any, Any]:
    """The function as it was written, and its arguments."""
    variables = frame.f_locals
    return variables["fn"], variables["args"], variables["kwargs"]


def compiled_result(frame: FrameType) -> Any:
    return frame.f_locals.get("result")


def local_part(tensor: torch.Tensor) -> torch.Tensor | None:
    """What this rank holds of a DTensor."""
    return None if type(tensor) is torch.Tensor else getattr(tensor, "_local_tensor", None)


def sharding_of(module: torch.nn.Module) -> Any:
    """The state of a module that `fully_shard` was applied to."""
    return module._get_fsdp_state() if hasattr(type(module), "_get_fsdp_state") else None  # type: ignore[operator]


def compute_dtype(sharding: Any) -> torch.dtype | None:
    dtype: torch.dtype | None = sharding._mp_policy.param_dtype
    return dtype


def without_sharding(attributes: dict[str, Any], sharding: Any) -> dict[str, Any]:
    """A module's `__dict__` in which FSDP's hooks only cast, and neither gather nor scatter."""

    def replace(hooks: dict[int, Any], cast: Callable[..., Any]) -> dict[int, Any]:
        return {
            key: cast if "distributed.fsdp" in str(getattr(hook, "__module__", "")) else hook
            for key, hook in hooks.items()
        }

    before = replace(
        attributes["_forward_pre_hooks"], lambda _, *inputs: sharding._cast_forward_inputs(*inputs)
    )
    after = replace(attributes["_forward_hooks"], lambda *call: sharding._cast_output_dtype(call[-1]))
    return {**attributes, "_forward_pre_hooks": before, "_forward_hooks": after}


def node_shape(node: Any, output: int = 0) -> tuple[int, ...]:
    """That of a result of the op that made an autograd node. Empty if it cannot be told."""
    try:
        return tuple(node._input_metadata[output].shape)
    except (AttributeError, IndexError, RuntimeError):
        return ()


def node_setting(node: Any, name: str) -> Any:
    """An argument other than a tensor that a node has saved, such as `dim`. None if there is none."""
    value = getattr(node, f"_saved_{name}", None)
    return tuple(map(_signed, value)) if type(value) is tuple else _signed(value)


def _signed(value: Any) -> Any:
    return value - (1 << 64) if type(value) is int and value >= 1 << 63 else value


def saved_tensor(node: Any, name: str) -> torch.Tensor | None:
    """None too if it is packed, as under checkpointing, where asking for it would run the user's code."""
    try:
        is_packed = getattr(node, f"_raw_saved_{name}").unpack_hook is not None
        return None if is_packed else getattr(node, f"_saved_{name}")
    except (AttributeError, RuntimeError):  # it has been freed or overwritten
        return None


# Under anomaly mode, autograd stores what this function returns under this key of each new node's metadata.
NODE_STACK: tuple[str, str, str] = "torch.fx.traceback", "format_stack", "traceback_"
