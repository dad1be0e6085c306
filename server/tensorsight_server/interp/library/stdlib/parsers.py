"""`argparse`. A script is taken to run with its defaults."""

from ....dims import SizeOrigin
from ....values import FALSE, NONE, TRUE, Const, Seq, Unknown, Value
from ...core.constants import text_of
from ...core.containers import ANY_KEYWORDS
from ...core.joining import join
from ...core.machine import Machine
from ...core.natives import gives, members, model_class, native
from ...core.objects import FIELDS, LISTED, OPAQUE, External, Object
from ...heuristics.size_settings import setting_by_name
from ...python.classes import new_object
from .records import as_field, namespace

_PARSER = "argparse.ArgumentParser"
_NEEDS_ARGUMENTS = "<needs arguments>"
model_class(_PARSER)
gives(NONE, *members(_PARSER, "print_help error"))


@native(f"{_PARSER}.__init__")
def make_parser(m: Machine, parser: Object, *args: Value, **options: Value) -> Value:
    if options.keys() & {"parents", ANY_KEYWORDS}:
        m.trail.write(parser.attributes, OPAQUE, NONE)
    return NONE


@native(*members(_PARSER, "add_argument_group add_mutually_exclusive_group add_subparsers add_parser"))
def same_parser(m: Machine, parser: Object, *args: Value, **kwargs: Value) -> Value:
    if "dest" in kwargs:
        m.trail.write(parser.attributes, OPAQUE, NONE)
    return parser


@native(f"{_PARSER}.add_argument")
def add_argument(m: Machine, parser: Object, *flags: Value, **options: Value) -> Value:
    texts = [text_of(flag) or "" for flag in flags]
    name = text_of(options.get("dest")) or next(
        (text for text in texts if text.startswith("--")), texts[0] if texts else ""
    )
    name = name.lstrip("-").replace("-", "_")
    action, kind = text_of(options.get("action")), options.get("type")
    value = options.get("default") or {"store_true": FALSE, "store_false": TRUE}.get(action or "")
    if isinstance(value, Const) and isinstance(value.value, str) and kind:
        value = m.call(kind, (value,))
    is_positional, count = not any(text.startswith("-") for text in texts), options.get("nargs")
    if value is None and is_positional and count in (Const("*"), External("argparse.REMAINDER")):
        value = m.new_list(())
    if value is None and (options.get("required", FALSE) != FALSE or is_positional):
        m.trail.write(parser.attributes, _NEEDS_ARGUMENTS, TRUE)
        is_size = kind == External("int") and "nargs" not in options
        value = (
            setting_by_name(m, name, SizeOrigin(m.site.location))
            if is_size
            else Unknown(f"`{name}` has no default")
        )
    value = as_field(m, parser, name, value or NONE)
    if earlier := parser.attributes.get(name):
        # The first default counts, unless it came from `set_defaults` or belongs to another subcommand.
        value = join(earlier, value) if "default" in options else earlier
    m.trail.write(parser.attributes, name or OPAQUE, value)
    return NONE


@native(f"{_PARSER}.set_defaults")
def set_defaults(m: Machine, parser: Object, /, **defaults: Value) -> Value:
    return namespace(m, parser, **defaults)


@native(f"{_PARSER}.parse_args")
def parse_args(m: Machine, parser: Object, args: Value = NONE, namespace: Value = NONE) -> Value:
    """The defaults. An attribute without one may have been added by code that is not followed."""
    parsed = new_object(m, External("argparse.Namespace"))
    if args != NONE and m.items(args):
        parsed.attributes[FIELDS] = TRUE
        return parsed
    if OPAQUE not in parser.attributes and namespace == NONE:
        m.trail.write(parsed.attributes, LISTED, NONE)
    for name, value in {**parser.attributes, OPAQUE: NONE}.items():
        m.trail.write(parsed.attributes, name, value)
    return parsed


@native(f"{_PARSER}.parse_known_args")
def parse_known_args(m: Machine, parser: Object, args: Value = NONE) -> Value:
    is_bare = args == NONE and _NEEDS_ARGUMENTS not in parser.attributes
    left = m.new_list(()) if is_bare else Unknown("they are the arguments left over")
    return Seq((parse_args(m, parser, args), left))
