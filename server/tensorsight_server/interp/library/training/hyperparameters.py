"""Lightning's modules and data modules, and their `hparams`."""

from ....syntax.outline import parameters
from ....values import BOOL, FALSE, NONE, Const, Seq, Unknown, Value
from ...core.constants import text_of
from ...core.containers import Dict, Entries, List
from ...core.machine import Machine
from ...core.natives import ALIASES, CLASS_METHODS, gives, members, model_class, native, native_property
from ...core.objects import FIELDS, MODULE, Class, External, Object
from ...python.effects import forget_placement
from ...python.expressions import mapping_entries
from ..configs.attribute_dicts import ATTRIBUTE_DICT, attribute_dict
from ..pytorch import layers  # noqa: F401  (nn.Module must be modelled first)
from ..stdlib import mappings
from ..stdlib.records import as_dict

LIT_MODULE, DATA_MODULE = "lightning.LightningModule", "lightning.LightningDataModule"
_BOTH, _HPARAMS = f"{LIT_MODULE} {DATA_MODULE}", "_hparams"
_NOT_KNOWN = Unknown("its hyperparameters are not known")

model_class(LIT_MODULE, MODULE)
model_class(DATA_MODULE)
CLASS_METHODS.add(f"{LIT_MODULE}.load_from_checkpoint")
gives(NONE, f"{DATA_MODULE}.__init__", *members(LIT_MODULE, "log log_dict print"))
gives(Unknown("it is set by Lightning"), *members(_BOTH, "__getattr__"))


def add_homes(name: str, *modules: str) -> None:
    """Lightning has two packages, and exports a class from several modules of each."""
    short = name.rpartition(".")[2]
    for package in ("lightning.pytorch", "pytorch_lightning"):
        ALIASES.update({".".join(filter(None, (package, home, short))): name for home in ("", *modules)})


add_homes(LIT_MODULE, "core", "core.module", "core.lightning")
add_homes(DATA_MODULE, "core", "core.datamodule")


@native_property(*members(_BOTH, "hparams"))
def hyperparameters(m: Machine, owner: Object) -> Value:
    if _HPARAMS not in owner.attributes:
        m.trail.write(owner.attributes, _HPARAMS, attribute_dict(m, Entries({})))
    held: Value = owner.attributes[_HPARAMS]
    return held


def _constructor_arguments(m: Machine, owner: Object) -> Entries:
    """As they are now, in every constructor that is running. A subclass's take the place of its base's."""
    if isinstance(owner.cls, Class) and owner.cls.record:
        return mapping_entries(m, as_dict(m, owner))
    entries = Entries({})
    for frame in m.frame.stack():
        if frame.function and frame.function.name == "__init__" and frame.receiver is owner:
            node, variables = frame.function.node, frame.scope.variables
            known: dict[Value, Value] = {
                Const(each.arg): m.current(variables[each.arg]) for each, _ in parameters(node)[1:]
            }
            spread = mapping_entries(m, variables[node.args.kwarg.arg]) if node.args.kwarg else Entries({})
            entries = Entries(entries.known | known | spread.known, entries.others or spread.others)
    return entries


@native(*members(_BOTH, "save_hyperparameters"))
def save(m: Machine, owner: Object, *args: Value, ignore: Value = NONE, **options: Value) -> Value:
    entries = _constructor_arguments(m, owner)
    ignored = m.items(ignore) if isinstance(ignore, Seq | List) else () if ignore == NONE else (ignore,)
    saved: Value = _NOT_KNOWN
    if all(map(text_of, (*args, *ignored))) and "frame" not in options:
        kept = {
            key: held
            for key, held in entries.known.items()
            if key not in ignored and (key in args or not args)
        }
        saved = m.new_dict(Entries(kept, entries.others))
    elif len(args) == 1:
        is_namespace = isinstance(args[0], Object) and args[0].is_a("argparse.Namespace")
        saved = m.call(External("vars"), args) if is_namespace and not _is_open(args[0]) else args[0]
    held = hyperparameters(m, owner)
    if isinstance(saved, Dict) and isinstance(held, Object) and held.is_a(ATTRIBUTE_DICT):
        return mappings.update(m, held, saved)
    m.trail.write(owner.attributes, _HPARAMS, saved)
    return NONE


def _is_open(config: Value) -> bool:
    return isinstance(config, Object) and FIELDS in config.attributes


@native(f"{LIT_MODULE}.manual_backward")
def manual_backward(m: Machine, owner: Value, loss: Value, /, *args: Value, **kwargs: Value) -> Value:
    site = m.site
    return m.call(m.attribute(loss, "backward"), args, kwargs, site.with_operands(()))


@native(f"{LIT_MODULE}.freeze")
def freeze(m: Machine, owner: Value) -> Value:
    m.call_method(m.call_method(owner, "requires_grad_", FALSE), "eval")
    return NONE


@native(*members(LIT_MODULE, "unfreeze toggle_optimizer untoggle_optimizer"))
def thaw_some(m: Machine, owner: Value, *args: Value) -> Value:
    m.call_method(owner, "requires_grad_", BOOL)
    m.call_method(owner, "train", BOOL)
    return NONE


@native(f"{LIT_MODULE}.load_from_checkpoint")
def restored(m: Machine, cls: Value, /, *args: Value, **kwargs: Value) -> Value:
    """Its settings are in a pickle, so its sizes are symbols, and its flags only a guess."""
    if m.only_reports or not isinstance(cls, Class):
        return Unknown("its settings are in a checkpoint")
    forget_placement(m, model := m.construct(cls))
    return model
