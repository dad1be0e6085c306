"""The functions of `OmegaConf`. A script is taken to run with no arguments."""

from ....syntax.mentions import mentions
from ....values import FALSE, NONE, TRUE, Const, Unknown, Value, truth
from ...core.constants import TEXT, text_of
from ...core.containers import NO_ENTRIES, Entries
from ...core.machine import Machine
from ...core.natives import ALIASES, gives, members, native
from ...core.objects import Context, Either, Object
from ...python.comparisons import decide
from ..stdlib.files import note_written
from . import nodes
from .loading import load_file, load_text
from .nodes import CHANGED, DICT, as_node, as_plain, is_dict, is_node, merge_into, stored

_API = "omegaconf.OmegaConf"

ALIASES["omegaconf.omegaconf.OmegaConf"] = _API
gives(NONE, *members(_API, "set_struct set_readonly register_new_resolver register_resolver"))
gives(TEXT, f"{_API}.to_yaml")
gives(Context(), *members("omegaconf", "open_dict read_write flag_override"))


def as_config(m: Machine, data: Value) -> Value:
    """An empty file or text gives an empty config."""
    return as_node(m, m.new_dict(NO_ENTRIES) if data == NONE else data)


def sets_arguments(m: Machine) -> bool:
    """Whether the script may have put something on its own command line."""
    *_, first = m.frame.stack()
    parsed = first.scope.module.parsed
    return not parsed or "argv" in mentions(parsed.tree).names


@native(f"{_API}.create", f"{_API}.structured")
def create(m: Machine, obj: Value = NONE, *, flags: Value = NONE) -> Value:
    text = text_of(obj)
    made = as_config(m, obj if text is None else load_text(m, text, "omegaconf"))
    return (
        made if is_node(made) or isinstance(made, Unknown) else Unknown("what it is made from is not known")
    )


@native(f"{_API}.load")
def load(m: Machine, file_: Value) -> Value:
    return as_config(m, load_file(m, file_, "omegaconf"))


@native(f"{_API}.save")
def save(m: Machine, config: Value, f: Value, resolve: Value = FALSE) -> Value:
    m.path.may_raise()
    note_written(m, f)
    return NONE


@native(f"{_API}.merge", f"{_API}.unsafe_merge")
def merge(m: Machine, first: Value, *others: Value) -> Value:
    merged = as_node(m, first, nodes.parent_of(first))
    if not isinstance(merged, Object) or not is_dict(merged):
        return first if isinstance(first, Unknown) else CHANGED
    merge_with(m, merged, *others)
    return merged


@native(f"{DICT}.merge_with")
def merge_with(m: Machine, config: Object, *others: Value) -> Value:
    for other in others:
        merge_into(m, config, other)
    return NONE


@native(f"{_API}.update")
def update(
    m: Machine, cfg: Value, key: Value, value: Value = NONE, *, merge: Value = TRUE, **flags: Value
) -> Value:
    path = text_of(key)
    if isinstance(cfg, Either):
        m.root.assumed = True
    if not isinstance(cfg, Object) or not is_dict(cfg):
        return NONE
    if not path or merge not in (TRUE, FALSE):
        nodes.store(m, cfg, Entries({}, CHANGED))
        return NONE
    *parents, last = nodes.split_key(path) or [path]
    for name in parents:
        held = stored(cfg).known.get(Const(name), stored(cfg).others)
        if held is None:
            nodes.put(m, cfg, Const(name), m.new_dict(NO_ENTRIES))
        elif not is_dict(held):
            return nodes.put(m, cfg, Const(name), CHANGED)
        cfg = stored(cfg).known[Const(name)]
        assert isinstance(cfg, Object)
    if merge == TRUE:
        merge_into(m, cfg, m.new_dict(Entries({Const(last): value})))
        return NONE
    return nodes.put(m, cfg, Const(last), value)


@native(f"{DICT}.merge_with_dotlist")
def merge_with_dotlist(m: Machine, config: Value, dotlist: Value) -> Value:
    for argument in m.items(dotlist):
        key, _, text = (text_of(argument) or "").partition("=")
        update(m, config, Const(key), load_text(m, text, "omegaconf"))
    return NONE


@native(f"{_API}.from_dotlist")
def from_dotlist(m: Machine, dotlist: Value) -> Value:
    merge_with_dotlist(m, made := create(m), dotlist)
    return made


@native(f"{_API}.from_cli")
def from_cli(m: Machine, args_list: Value = NONE) -> Value:
    if args_list != NONE:
        return from_dotlist(m, args_list)
    return Unknown("the script handles its command line itself") if sets_arguments(m) else create(m)


@native(f"{DICT}.merge_with_cli")
def merge_with_cli(m: Machine, config: Object) -> Value:
    return merge_with(m, config, from_cli(m))


@native(f"{_API}.to_container")
def to_container(m: Machine, cfg: Value, *, resolve: Value = FALSE, **options: Value) -> Value:
    answer = decide(m, resolve)
    if answer is None or not is_node(cfg) or "structured_config_mode" in options:
        return cfg if isinstance(cfg, Unknown) else CHANGED
    return as_plain(m, cfg, answer)


@native(f"{_API}.to_object")
def to_object(m: Machine, cfg: Value) -> Value:
    if nodes.is_structured(cfg):
        return Unknown("the dataclasses of a structured config are not rebuilt")
    return to_container(m, cfg, resolve=TRUE)


@native(f"{_API}.resolve")
def resolve(m: Machine, cfg: Value) -> Value:
    if isinstance(cfg, Object) and is_dict(cfg):
        merge_into(m, cfg, as_plain(m, cfg, resolve=True))
    return NONE


@native(f"{_API}.select")
def select(m: Machine, cfg: Value, key: Value, *, default: Value = NONE) -> Value:
    path = text_of(key)
    if path is None or not is_node(cfg):
        return cfg if isinstance(cfg, Unknown) else CHANGED
    return nodes.select(m, cfg, f".{path}") or default


@native(f"{_API}.is_config")
def is_config(m: Machine, obj: Value) -> Value:
    return truth(None if isinstance(obj, Unknown | Either) else is_node(obj))
