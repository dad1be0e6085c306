"""torch's wrappers around a module, a function or a training step."""

from ....values import NONE, Seq, Tensor, Unknown, Value
from ...core.machine import Machine
from ...core.natives import ALIASES, CLASS_METHODS, members, model_class, native
from ...core.objects import MODULE, OPAQUE, Context, External, Function, Object
from ...python.classes import new_object
from ..stdlib.instances import opaque_class
from .containers import SEQUENTIAL
from .derivatives import untracked
from .modes import in_context

_PARALLEL, _FUNCTION = "torch.nn.DataParallel", "torch.autograd.Function"
_SCALER, _LBFGS = "torch.amp.GradScaler", "torch.optim.LBFGS"

model_class(_PARALLEL, MODULE)
model_class(_FUNCTION)
model_class("<autograd context>")
opaque_class(_SCALER)
opaque_class(_LBFGS)
ALIASES.update(dict.fromkeys(members("torch.nn.parallel", "DataParallel DistributedDataParallel"), _PARALLEL))
ALIASES.update(dict.fromkeys(members("torch torch.cuda.amp", "GradScaler"), _SCALER))
ALIASES["torch.autograd.function.Function"] = _FUNCTION
CLASS_METHODS.add(f"{_FUNCTION}.apply")


@native(f"{_PARALLEL}.__init__")
def parallel(m: Machine, wrapper: Object, module: Value, *args: Value, **kwargs: Value) -> Value:
    m.trail.write(wrapper.attributes, "module", module)
    return NONE


@native(f"{_PARALLEL}.forward")
def run_parallel(m: Machine, wrapper: Object, /, *args: Value, **kwargs: Value) -> Value:
    """It moves the inputs to the module's device, whichever that is."""
    moved = tuple(_unplaced(arg) for arg in args)
    return m.call(
        m.attribute(wrapper, "module"), moved, {name: _unplaced(arg) for name, arg in kwargs.items()}
    )


def _unplaced(value: Value) -> Value:
    if isinstance(value, Tensor):
        value = value.copy()
        value.device = None
    return value


@native("torch.utils.checkpoint.checkpoint")
def checkpoint(m: Machine, function: Value, *args: Value, **kwargs: Value) -> Value:
    own = ("use_reentrant", "context_fn", "determinism_check", "debug", "preserve_rng_state")
    return m.call(function, args, {name: value for name, value in kwargs.items() if name not in own})


@native("torch.utils.checkpoint.checkpoint_sequential")
def checkpoint_stages(m: Machine, functions: Value, segments: Value, input: Value, **options: Value) -> Value:
    return m.call(m.call(External(SEQUENTIAL), m.items(functions)), (input,))


@native(f"{_FUNCTION}.apply")
def apply_function(m: Machine, cls: Value, /, *args: Value) -> Value:
    """Also runs `backward`, on gradients shaped like the outputs, if it is in the analysed file."""
    context = new_object(m, External("<autograd context>"))
    m.trail.write(context.attributes, OPAQUE, NONE)
    forward, backward = m.attribute(cls, "forward"), m.find_attribute(cls, "backward")
    set_up = m.find_attribute(cls, "setup_context")
    with m.path.with_modes(grad_enabled=False):
        output = m.call(forward, args if isinstance(set_up, Function) else (context, *args))
        if isinstance(set_up, Function):
            m.call(set_up, (context, Seq(args), output))
        if isinstance(backward, Function) and backward.scope.module.path == m.module.path:
            with m.path.uncertain():
                m.call(
                    backward,
                    (context, *map(untracked, output.items if isinstance(output, Seq) else (output,))),
                )
    return untracked(output)


@native("<autograd context>.save_for_backward")
def save_for_backward(m: Machine, context: Object, *tensors: Value) -> Value:
    m.trail.write(context.attributes, "saved_tensors", Seq(tensors))
    return NONE


@native(f"{_LBFGS}.step")
def step(m: Machine, optimizer: Object, closure: Value) -> Value:
    return m.call(in_context(m, Context({"grad_enabled": True}), closure))


@native(f"{_SCALER}.scale")
def scale(m: Machine, scaler: Object, loss: Value) -> Value:
    return loss if isinstance(loss, Tensor) else Unknown("the loss is not known")
