"""Texts: computed where every part is known, since they name layers and choose between them."""

import string
from collections.abc import Callable

from ....values import BOOL, Const, Int, Seq, Unknown, Value
from ...core.constants import TEXT, NotConstant, constant, plain
from ...core.machine import Machine
from ...core.natives import CONSTANTS, NATIVES, gives, model_class, native
from ...core.objects import PATH_TEXT, Object
from ...core.sequences import some_items
from ...python.arithmetic import has_wide_field
from ...python.rule_bridge import thaw

model_class("str")
for _name in ("ascii_letters", "ascii_lowercase", "ascii_uppercase", "digits", "punctuation", "printable"):
    CONSTANTS[f"string.{_name}"] = getattr(string, _name)
_GIVE_TEXT = "lower upper strip lstrip rstrip replace format join title capitalize removeprefix removesuffix"
_GIVE_TRUTH = "startswith endswith isdigit isalpha islower isupper isnumeric"


@native("str")
def to_text(m: Machine, value: Value = TEXT) -> Value:
    if isinstance(value, Object) and PATH_TEXT in value.attributes:
        return value.attributes[PATH_TEXT]
    try:
        return constant(str(plain(value))) if isinstance(value, Const | Int) else TEXT
    except NotConstant:
        return TEXT


gives(TEXT, "repr", "format", "input")


def _method(name: str, otherwise: Callable[[], Value]) -> Callable[..., Value]:
    def model(m: Machine, text: Value, *args: Value, **kwargs: Value) -> Value:
        try:
            receiver = plain(text)
            # A format's fields can reach attributes and ask for any width.
            if name == "format" and (has_wide_field(receiver) or "." in receiver or "{:{" in receiver):
                return TEXT
            result = getattr(receiver, name)(
                *map(plain, args), **{key: plain(held) for key, held in kwargs.items()}
            )
        except (NotConstant, TypeError, ValueError, LookupError, AttributeError):
            return otherwise()
        return thaw(m, constant(result))

    return model


for _names, _otherwise in (
    (_GIVE_TEXT, lambda: TEXT),
    (_GIVE_TRUTH, lambda: BOOL),
    ("split rsplit partition rpartition splitlines", lambda: Seq(some_items(TEXT))),
    ("find index count", lambda: Unknown("the text is not known")),
):
    NATIVES.update({f"str.{name}": _method(name, _otherwise) for name in _names.split()})
