"""Lightning's `Trainer`: it moves the model and its batches, and calls the hooks for one epoch."""

from ....dims import ZERO
from ....syntax.outline import parameters
from ....values import (
    BOOL,
    CPU,
    NONE,
    Const,
    Device,
    Int,
    Seq,
    Tensor,
    Unknown,
    Value,
    lift,
    truth,
)
from ...core.containers import ANY_KEYWORDS, Dict, Entries, Keywords, List
from ...core.machine import Machine
from ...core.natives import model_class, native
from ...core.objects import Class, External, Object
from ...core.sequences import item_at, known_int, number_items, some_items
from ...python.attributes import user_member
from ...python.functions import innermost
from ...python.loops import each
from ...python.module_tree import move
from ..pytorch.loaders import placed
from ..stdlib.instances import remember
from .hyperparameters import DATA_MODULE, LIT_MODULE, add_homes

_TRAINER, _OPTIONS = "lightning.Trainer", "<options>"
_CHOSEN = Unknown("the trainer chooses it")
_FULL_PRECISION = (NONE, lift(32), Const("32"), Const("32-true"))
_PLAIN_STRATEGIES = (NONE, Const("auto"), Const("ddp"), Const("ddp_find_unused_parameters_true"))
_CUT_SHORT = ("max_steps", "max_time", "fast_dev_run", "overfit_batches", "devices", "num_nodes")
_BACKWARD_SETTINGS = ("automatic_optimization", "backward", "training_step_end")
# For each loop: the word in its hooks' names, the word in its loader's, and the name of its step.
_LOOPS = {
    "fit": ("train", "train", "training_step"),
    "validate": ("validation", "val", "validation_step"),
    "test": ("test", "test", "test_step"),
    "predict": ("predict", "predict", "predict_step"),
}

model_class(_TRAINER)
add_homes(_TRAINER, "trainer", "trainer.trainer")


@native(f"{_TRAINER}.__init__")
def build(m: Machine, trainer: Object, /, **options: Value) -> Value:
    return remember(m, trainer, {_OPTIONS: m.call(External("dict"), (), options)})


class TrainerRun:
    """One call of `fit`, `validate`, `test` or `predict`."""

    def __init__(self, m: Machine, trainer: Object, model: Object, data: Value) -> None:
        self._m, self._trainer, self._model, self._data, self._site = m, trainer, model, data, m.site
        options = trainer.attributes.get(_OPTIONS)
        self._options = options.entries if isinstance(options, Dict) else Entries({}, _CHOSEN)
        kinds = {Const("cpu"): CPU, Const("gpu"): Device("cuda"), Const("cuda"): Device("cuda")}
        accelerator = self._option("accelerator")
        self._device = kinds.get(accelerator) if isinstance(accelerator, Const) else None
        self._keeps_dtype = (
            self._option("precision") in _FULL_PRECISION
            and self._option("strategy") in _PLAIN_STRATEGIES
            and self._option("plugins") == NONE
        )

    def _option(self, name: str) -> Value:
        return self._options.known.get(Const(name)) or self._options.others or NONE

    def _call(self, owner: Value, name: str, *args: Value) -> Value | None:
        """Runs a hook if the user has written it. Hooks may leave out their last parameters."""
        m = self._m
        hook = innermost(user_member(m, owner.ancestors, name)) if isinstance(owner, Object) else None
        if hook is None:
            return None
        count = len(args) if hook.node.args.vararg else len(parameters(hook.node)) - 1
        return m.call(m.attribute(owner, name), args[:count], {}, self._site.with_operands(()))

    def _announce(self, name: str, *args: Value) -> None:
        callbacks = self._option("callbacks")
        for callback in callbacks.items if isinstance(callbacks, Seq | List) else (callbacks,):
            if isinstance(callback, Object) and isinstance(callback.cls, Class):
                self._call(callback, name, self._trainer, self._model, *args)
        self._call(self._model, name, *args)

    def set_up(self, stage: str) -> None:
        m, model = self._m, self._model
        m.trail.write(self._trainer.attributes, "datamodule", self._data)
        for owner in (self._data, model):
            if isinstance(owner, Object):
                m.trail.write(owner.attributes, "trainer", self._trainer)
            self._call(owner, "prepare_data")
        self._call(self._data, "setup", Const(stage))
        self._announce("setup", Const(stage))
        self._call(model, "configure_model")
        dtype: Keywords = {} if self._keeps_dtype else {"dtype": _CHOSEN}
        move(m, model, "to", (), {"device": self._device or _CHOSEN, **dtype})
        if stage == "fit":
            self._call(model, "configure_optimizers")
            self._announce("on_fit_start")

    def loop(self, stage: str, given: Value) -> None:
        m, (word, short, step) = self._m, _LOOPS[stage]
        limit, name = self._option(f"limit_{short}_batches"), f"{short}_dataloader"
        is_defined = stage == "predict" or user_member(m, self._model.ancestors, step)
        loader = given if given != NONE else self._call(self._data, name) or self._call(self._model, name)
        loader = loader or (self._data if isinstance(self._data, Unknown) and stage != "validate" else NONE)
        if not is_defined or loader == NONE or known_int(limit) == 0 or limit == Const(0.0):
            return
        is_one = isinstance(loader, Object) and not loader.is_a("list")
        batches = (
            m.items(loader) if is_one else some_items(Unknown("its loaders are not known, or are several"))
        )
        if batches and (
            limit != NONE or any(self._option(name) not in (NONE, lift(1)) for name in _CUT_SHORT)
        ):
            batches = (
                (item_at(batches, 0) or _CHOSEN,) if is_one else batches
            )  # a short last one may never come
        m.call_method(self._model, "train", truth(stage == "fit"))
        modes = {} if self._keeps_dtype else {"autocast": None}
        is_optional = not isinstance(limit, Const | Int) and stage != "fit"
        with m.path.with_modes(grad_enabled=stage == "fit", **modes), m.path.uncertain(is_optional):
            for hook in (f"on_{word}_start", f"on_{word}_epoch_start"):
                self._announce(hook)
            each(m, Seq(number_items(batches, ZERO)), lambda pair: self._step(word, step, *m.items(pair)))
            self._announce(f"on_{word}_epoch_end")

    def _step(self, word: str, step: str, index: Value, batch: Value) -> bool:
        m, model, first = self._m, self._model, Int(ZERO)

        def passed(name: str, *args: Value) -> Value | None:
            return self._call(self._data, name, *args) or self._call(model, name, *args)

        batch = passed("on_before_batch_transfer", batch, first) or batch
        moved = passed("transfer_batch_to_device", batch, _CHOSEN, first)
        batch = moved or placed(m, batch, self._device, self._keeps_dtype)
        batch = passed("on_after_batch_transfer", batch, first) or batch
        self._announce(f"on_{word}_batch_start", batch, index)
        hook = innermost(user_member(m, model.ancestors, step))
        names = [each.arg for each, _ in parameters(hook.node)] if hook else []
        if "dataloader_iter" in names:
            return True
        extra = (_CHOSEN,) * ("optimizer_idx" in names)
        output = self._call(model, step, batch, index, *extra) or m.call(model, (batch,))
        loss = output.entries.known.get(Const("loss")) if isinstance(output, Dict) else output
        is_automatic = word == "train" and not extra and not any(map(self._is_changed, _BACKWARD_SETTINGS))
        if is_automatic and isinstance(loss, Tensor):
            m.call(m.attribute(loss, "backward"), (), {}, self._site.with_operands(()))
        self._announce(f"on_{word}_batch_end", output, batch, index)
        return True

    def _is_changed(self, name: str) -> bool:
        return name in self._model.attributes or bool(user_member(self._m, self._model.ancestors, name))


def _run(m: Machine, trainer: Object, model: Value, data: Value, loaders: Keywords) -> Value:
    """`loaders` are by stage. A data module may be given in the place of the first."""
    m.path.may_raise()
    stage = next(iter(loaders))
    if isinstance(given := loaders[stage], Object) and given.is_a(DATA_MODULE):
        data, loaders[stage] = given, NONE
    if isinstance(model, Object) and model.is_a(LIT_MODULE):
        run = TrainerRun(m, trainer, model, data)
        run.set_up(stage)
        for name, loader in loaders.items():
            run.loop(name, loader)
        m.call_method(model, "train", BOOL)
        move(m, model, "to", (), {"device": _CHOSEN})
    return Unknown("it is what the trainer has collected")


@native(f"{_TRAINER}.fit")
def fit(
    m: Machine,
    trainer: Object,
    model: Value,
    train_dataloaders: Value = NONE,
    val_dataloaders: Value = NONE,
    datamodule: Value = NONE,
    ckpt_path: Value = NONE,
    weights_only: Value = NONE,
) -> Value:
    _run(m, trainer, model, datamodule, {"fit": train_dataloaders, "validate": val_dataloaders})
    return NONE


def _evaluation(stage: str) -> None:
    @native(f"{_TRAINER}.{stage}")
    def evaluate(
        m: Machine,
        trainer: Object,
        model: Value = NONE,
        dataloaders: Value = NONE,
        *,
        datamodule: Value = NONE,
        **others: Value,
    ) -> Value:
        return _run(m, trainer, NONE if ANY_KEYWORDS in others else model, datamodule, {stage: dataloaders})


for _stage in ("validate", "test", "predict"):
    _evaluation(_stage)
