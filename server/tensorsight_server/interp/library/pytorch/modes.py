"""torch's global state, and the context managers that set it."""

from ....rules.ops.placement import device_of
from ....values import BOOL, DTYPES, FALSE, NONE, TRUE, Const, DType, Value, truth
from ...core.machine import Machine
from ...core.natives import gives, members, native
from ...core.objects import Context, Native
from ...python.comparisons import decide


def _set(m: Machine, name: str, value: object) -> None:
    """Modes are not taken back with a branch, so one that is set in a branch is no longer known."""
    m.path.set_modes(**{name: None if m.path.doubt else value})


def _context(m: Machine, modes: dict[str, object], function: Value | None) -> Value:
    """Some of these are also decorators without brackets."""
    context = Context(modes)
    return (
        context
        if function is None or isinstance(function, Const) or function == BOOL
        else in_context(m, context, function)
    )


@native("torch.no_grad", "torch.autograd.no_grad")
def no_grad(m: Machine, function: Value | None = None) -> Value:
    return _context(m, {"grad_enabled": False}, function)


@native("torch.enable_grad")
def enable_grad(m: Machine, function: Value | None = None) -> Value:
    return _context(m, {"grad_enabled": True}, function)


@native("torch.inference_mode")
def inference_mode(m: Machine, mode: Value = TRUE) -> Value:
    answer = decide(m, mode)
    return _context(m, {"grad_enabled": False if answer else None}, mode)


@native("torch.set_grad_enabled", "torch.autograd.set_grad_enabled")
def set_grad_enabled(m: Machine, mode: Value) -> Value:
    if m.site.node is m.frame.discarded:
        _set(m, "grad_enabled", decide(m, mode))
    return Context({"grad_enabled": decide(m, mode)})


@native("torch.is_grad_enabled")
def is_grad_enabled(m: Machine) -> Value:
    return truth(m.path.modes.grad_enabled)


@native("torch.autocast", "torch.amp.autocast", "torch.cuda.amp.autocast", "torch.cpu.amp.autocast")
def autocast(m: Machine, *args: Value, dtype: Value = NONE, enabled: Value = TRUE, **options: Value) -> Value:
    dtype = next((arg for arg in args if isinstance(arg, DType)), dtype)
    if dtype == NONE and (kind := device_of(args[0] if args else options.get("device_type", NONE), None)):
        dtype = DTYPES["bfloat16" if kind.kind == "cpu" else "float16"] if not kind.or_cpu else NONE
    answer = False if FALSE in args else decide(m, enabled)
    return Context({"autocast": answer and (dtype if isinstance(dtype, DType) else None)})


@native("<in context>")
def in_context(m: Machine, context: Context, function: Value) -> Value:
    def model(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        with m.path.with_modes(**context.modes):
            return m.call(function, args, kwargs, m.site)

    return Native(model, function)


@native(
    *("contextlib.nullcontext", "warnings.catch_warnings", "tempfile.TemporaryDirectory"),
    *members("torch.profiler torch.autograd.profiler", "profile record_function"),
    *members("torch", "cuda.device cuda.stream autograd.detect_anomaly random.fork_rng"),
    *("torch.nn.attention.sdpa_kernel", "tensorsight.watch"),
)
def plain_context(m: Machine, *args: Value, **kwargs: Value) -> Value:
    m.path.may_raise()
    return Context()


@native("torch.set_default_dtype", "torch.set_default_tensor_type")
def set_default_dtype(m: Machine, dtype: Value) -> Value:
    _set(m, "default_dtype", dtype if isinstance(dtype, DType) else None)
    if not isinstance(dtype, DType):
        _set(m, "default_device", None)
    return NONE


@native("torch.set_default_device")
def set_default_device(m: Machine, device: Value) -> Value:
    _set(m, "default_device", device_of(device, None))
    return NONE


gives(
    FALSE,
    *members("torch.jit", "is_scripting is_tracing"),
    *members("torch.compiler torch._dynamo", "is_compiling is_dynamo_compiling is_exporting"),
    *("torch.onnx.is_in_onnx_export", "torch._C._get_tracing_state"),
)
gives(BOOL, *members("torch.backends.mps torch.xpu", "is_available"))


@native("torch.cuda.is_available")
def cuda_is_available(m: Machine) -> Value:
    # An imported module's globals serve other analyses too.
    if not m.takes_gpu or m.path.is_isolated:
        return BOOL
    m.path.set_modes(needs_gpu=True)
    return TRUE
