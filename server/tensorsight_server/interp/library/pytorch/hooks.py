"""Forward hooks. They see a module's inputs and output, and may replace them."""

from ....values import NONE, Seq, Unknown, Value
from ...core.containers import Items, Keywords
from ...core.machine import Machine
from ...core.natives import model_class, native
from ...core.objects import MODULE, Either, External, Object
from ...core.sites import CallSite
from ...python.classes import new_object

HOOKS = "<hooks>"
_HANDLE = "torch.utils.hooks.RemovableHandle"
model_class(_HANDLE)


def _register(m: Machine, module: Value, kind: str, hook: Value, options: Keywords) -> Value:
    handle = new_object(m, External(_HANDLE))
    m.trail.write(
        handle.attributes, kind, Unknown("a hook with options is not followed") if options else hook
    )
    if isinstance(module, Object):
        known = module.attributes.get(HOOKS, Seq(()))
        m.trail.write(module.attributes, HOOKS, Seq((*m.items(known), handle), "list"))
    return handle


@native(f"{MODULE}.register_forward_pre_hook")
def register_before(m: Machine, module: Value, hook: Value, **options: Value) -> Value:
    return _register(m, module, "before", hook, options)


@native(f"{MODULE}.register_forward_hook")
def register_after(m: Machine, module: Value, hook: Value, **options: Value) -> Value:
    return _register(m, module, "after", hook, options)


@native(f"{_HANDLE}.remove")
def remove(m: Machine, handle: Object) -> Value:
    for kind in handle.attributes.keys() & {"before", "after"}:
        m.trail.write(handle.attributes, kind, NONE)
    return NONE


def _hooks(m: Machine, module: Object, kind: str) -> list[Value]:
    handles = m.items(module.attributes[HOOKS])
    m.root.assumed |= not all(isinstance(handle, Object) for handle in handles)
    hooks = [handle.attributes.get(kind, NONE) for handle in handles if isinstance(handle, Object)]
    return [hook for hook in hooks if hook != NONE]


def _replacement(m: Machine, hook: Value, *args: Value) -> Value | None:
    """A hook that is not followed is taken to only look, as most do, but nothing is certain after it."""
    returned = Unknown("") if isinstance(hook, Unknown | Either) else m.call(hook, args)
    m.root.assumed |= isinstance(returned, Unknown | Either)
    return None if returned == NONE or isinstance(hook, Unknown | Either) else returned


def call_with_hooks(m: Machine, module: Object, args: Items, kwargs: Keywords, site: CallSite) -> Value:
    for hook in _hooks(m, module, "before"):
        if changed := _replacement(m, hook, module, Seq(args)):
            args = changed.items if isinstance(changed, Seq) else (changed,)
    output = m.call(m.attribute(module, "forward"), args, kwargs, site)
    for hook in _hooks(m, module, "after"):
        output = _replacement(m, hook, module, Seq(args), output) or output
    return output
