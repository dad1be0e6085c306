"""The `Auto` classes of transformers, which look a class up by its kind. That class is read as source."""

import re

from ....values import NONE, Unknown, Value
from ...core.constants import text_of
from ...core.containers import ANY_KEYWORDS, Dict
from ...core.machine import Machine
from ...core.natives import REPLACED, native
from ...core.objects import Object
from ...python.effects import forget_placement
from ...python.scopes import import_module

_NOT_KNOWN = Unknown("the kind of model is not known")
_TASKS = (
    "CausalLM MaskedLM Seq2SeqLM SequenceClassification TokenClassification QuestionAnswering MultipleChoice "
    "ImageClassification AudioClassification SemanticSegmentation CTC"
)


def _member(m: Machine, module: str, name: str) -> Value:
    return m.attribute(import_module(m, m.frame.scope.module, f"transformers.models.{module}"), name)


def _class_for(m: Machine, kind: Value, module: str, table: str) -> Value:
    """`table` names the class of each kind of model."""
    names = _member(m, f"auto.{module}", table)
    name = text_of(names.entries.known.get(kind)) if isinstance(names, Dict) and text_of(kind) else None
    home = name and text_of(
        m.call(_member(m, "auto.configuration_auto", "model_type_to_module_name"), (kind,))
    )
    return _member(m, home, name) if home and name else _NOT_KNOWN


@native("transformers.AutoConfig.for_model")
def config_for(m: Machine, model_type: Value, /, **settings: Value) -> Value:
    site = m.site.with_operands(())
    return m.call(_class_for(m, model_type, "configuration_auto", "CONFIG_MAPPING_NAMES"), (), settings, site)


def _auto_model(task: str) -> None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", task.replace("Seq2Seq", "SeqToSeqCausal")).upper()
    name, table = f"transformers.AutoModel{task}", "_".join(filter(None, ["MODEL", words, "MAPPING_NAMES"]))
    REPLACED.add(name)

    @native(f"{name}.from_config")
    def from_config(m: Machine, config: Value, **options: Value) -> Value:
        site = m.site.with_operands(())
        if not isinstance(config, Object) or options.keys() & {"trust_remote_code", ANY_KEYWORDS}:
            return config if isinstance(config, Unknown) else _NOT_KNOWN
        model = m.call(
            _class_for(m, m.attribute(config, "model_type"), "modeling_auto", table), (config,), {}, site
        )
        if options or any(config.attributes.get(key, NONE) != NONE for key in ("dtype", "torch_dtype")):
            forget_placement(m, model)
        return model


REPLACED.add("transformers.AutoConfig")
for _task in ("", *(f"For{task}" for task in _TASKS.split())):
    _auto_model(_task)
