"""Hugging Face's `Trainer`: it collates the samples, and runs the model on them for one epoch."""

from ....rules.core.promotion import INT64
from ....syntax.outline import parameters
from ....values import CPU, FALSE, NONE, TRUE, Const, Seq, Tensor, Unknown, Value, lift
from ...core.constants import TEXT, text_of
from ...core.containers import ANY_KEYWORDS, Dict, Entries, ItemRun, Keywords
from ...core.joining import count_items
from ...core.machine import Machine
from ...core.natives import ALIASES, REPLACED, members, model_class, native
from ...core.objects import External, Function, Native, Object
from ...core.sequences import item_at, known_int
from ...python.attributes import user_member
from ...python.expressions import mapping_entries
from ...python.functions import innermost
from ...python.loops import each
from ...python.module_tree import is_module, move
from ...python.subscripts import get_item
from ..pytorch.loaders import LOADER, collate, placed
from ..stdlib.collections import typical_record
from ..stdlib.instances import remember

_TRAINER, _ARGUMENTS, _COLLATOR = members("transformers", "Trainer TrainingArguments default_data_collator")
_CHOSEN = Unknown("the trainer chooses it")
_LABELS = [Const("label"), Const("label_ids")]
_DEFAULTS: Keywords = {
    "per_device_train_batch_size": lift(8),
    "per_device_eval_batch_size": lift(8),
    "label_smoothing_factor": Const(0.0),
    "max_steps": lift(-1),
    "remove_unused_columns": TRUE,
    **dict.fromkeys(["dataloader_drop_last", "fp16", "bf16"], FALSE),
}
# A subclass that has one of these feeds the model in a way of its own.
_OWN_LOOP = (
    "training_step",
    "_prepare_inputs",
    "get_train_dataloader",
    "_get_train_sampler",
    "get_batch_samples",
)

model_class(_TRAINER)
model_class(_ARGUMENTS)
ALIASES.update({name.replace(".", ".Seq2Seq"): name for name in (_TRAINER, _ARGUMENTS)})
REPLACED.update(
    [_TRAINER, _ARGUMENTS, _COLLATOR, *members("transformers", "Seq2SeqTrainer Seq2SeqTrainingArguments")]
)


@native(f"{_ARGUMENTS}.__init__")
def arguments(m: Machine, made: Object, output_dir: Value = NONE, **given: Value) -> Value:
    defaults = {} if given.pop(ANY_KEYWORDS, None) else _DEFAULTS
    return remember(m, made, defaults | given)


@native(f"{_TRAINER}.__init__")
def build(
    m: Machine,
    trainer: Object,
    model: Value = NONE,
    args: Value = NONE,
    data_collator: Value = NONE,
    train_dataset: Value = NONE,
    *more: Value,
    **others: Value,
) -> Value:
    if isinstance(model, Object) and is_module(model):
        move(m, model, "to", (), {"device": _CHOSEN})
    is_plain = len(more) < 2 and all(
        others.get(name, NONE) == NONE for name in ("tokenizer", "processing_class", ANY_KEYWORDS)
    )
    fields = {
        "model": model,
        "args": m.call(External(_ARGUMENTS)) if args == NONE else args,
        "data_collator": data_collator
        if data_collator != NONE
        else External(_COLLATOR)
        if is_plain
        else _CHOSEN,
        "train_dataset": train_dataset,
        "compute_loss_func": others.get("compute_loss_func", others.get(ANY_KEYWORDS, NONE)),
    }
    return remember(m, trainer, fields)


@native(_COLLATOR)
def default_collator(m: Machine, features: Value) -> Value:
    """Each field becomes one tensor, as `torch.tensor` or `torch.stack` makes it. Texts are left out."""
    samples = m.items(features)
    sample = typical_record(m, samples)
    if not isinstance(sample, Dict) or sample.entries.others:
        return Unknown("its samples are not known")
    batch: dict[Value, Value] = {}
    for key, held in sample.entries.known.items():
        if held not in (NONE, TEXT) and text_of(held) is None:
            one = held if isinstance(held, Tensor | Unknown) else m.call(External("torch.tensor"), (held,))
            if key == _LABELS[0] and isinstance(
                one, Tensor
            ):  # it is read as one number, of one of two dtypes
                one = Tensor((), INT64 if one.dtype is INT64 else None, CPU, False)
            batch[Const("labels") if key in _LABELS else key] = collate(m, one, count_items(samples))
    return m.new_dict(Entries(batch))


def _used_fields(m: Machine, model: Object, sample: Value, remove_unused: Value) -> Value:
    forward = innermost(user_member(m, model.ancestors, "forward"))
    if remove_unused == FALSE or not isinstance(sample, Dict):
        return sample
    if forward is None or remove_unused != TRUE:
        return _CHOSEN
    used = [*_LABELS, *(Const(each.arg) for each, _ in parameters(forward.node))]
    kept = {
        key: held
        for key, held in sample.entries.known.items()
        if key in used or "label" in (text_of(key) or "")
    }
    return m.new_dict(Entries(kept, sample.entries.others))


@native(f"{_TRAINER}.train")
def train(m: Machine, trainer: Object, /, *args: Value, **options: Value) -> Value:
    site = m.site.with_operands(())
    model, settings, collator = (m.attribute(trainer, name) for name in ("model", "args", "data_collator"))
    m.path.may_raise()
    if not isinstance(model, Object) or any(user_member(m, trainer.ancestors, name) for name in _OWN_LOOP):
        return _CHOSEN

    def setting(name: str) -> Value:
        return m.attribute(settings, name)

    def collated(m: Machine, samples: Value) -> Value:
        items = m.items(samples)
        sample = _used_fields(m, model, typical_record(m, items), setting("remove_unused_columns"))
        is_own = isinstance(collator, Function | Object) and not _is_of_transformers(collator)
        given = m.new_list((ItemRun((sample,), count_items(items)),))
        return m.call(collator, (given,), {}, site) if is_own or collator == External(_COLLATOR) else _CHOSEN

    def step(batch: Value) -> bool:
        inputs = placed(m, batch, None, keeps_dtype=is_exact)
        hook = innermost(user_member(m, trainer.ancestors, "compute_loss"))
        names = [each.arg for each, _ in parameters(hook.node)] if hook else []
        extra: Keywords = {"num_items_in_batch": _CHOSEN} if "num_items_in_batch" in names else {}
        loss = m.call(m.attribute(trainer, "compute_loss"), (model, inputs), extra, site)
        if isinstance(loss, Tensor):
            m.call(m.attribute(loss, "backward"), (), {}, site)
        return True

    how = {"batch_size": setting("per_device_train_batch_size"), "drop_last": setting("dataloader_drop_last")}
    loader = m.call(
        External(LOADER), (m.attribute(trainer, "train_dataset"),), {**how, "collate_fn": Native(collated)}
    )
    is_exact, batches = setting("fp16") == setting("bf16") == FALSE, m.items(loader)
    if batches and known_int(setting("max_steps")) != -1:
        batches = (item_at(batches, 0) or _CHOSEN,)  # a short last one may never come
    m.call_method(model, "train")
    with m.path.with_modes(**({} if is_exact else {"autocast": None})):
        each(m, Seq(batches), step)
    return _CHOSEN


def _is_of_transformers(value: Function | Object) -> bool:
    home = value if isinstance(value, Function) else value.cls
    return isinstance(home, External) or home.scope.module.package == "transformers"


@native(f"{_TRAINER}.compute_loss")
def compute_loss(
    m: Machine,
    trainer: Object,
    model: Value,
    inputs: Value,
    return_outputs: Value = FALSE,
    num_items_in_batch: Value = NONE,
) -> Value:
    site, entries = m.site.with_operands(()), mapping_entries(m, inputs)
    smoothing = m.attribute(m.attribute(trainer, "args"), "label_smoothing_factor")
    if entries.others or smoothing != Const(0.0) or m.attribute(trainer, "compute_loss_func") != NONE:
        return _CHOSEN
    outputs = m.call(model, (), {text_of(key) or "": held for key, held in entries.known.items()}, site)
    is_mapping = isinstance(outputs, Dict) or (isinstance(outputs, Object) and outputs.is_a("dict"))
    if return_outputs != FALSE or not (is_mapping or isinstance(outputs, Seq)):
        return _CHOSEN
    return get_item(m, outputs, Const("loss") if is_mapping else lift(0))
