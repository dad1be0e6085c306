"""Regular expressions on known texts, which libraries use to choose layers. No slow one is run."""

import re
import warnings
from collections.abc import Callable
from math import comb
from typing import Any

from ....values import NONE, Unknown, Value
from ...core.constants import NotConstant, constant, plain
from ...core.machine import Machine
from ...core.natives import NATIVES, model_class, native
from ...core.objects import OPAQUE, External, Native
from ...python.rule_bridge import thaw
from .instances import instance_of

_MAX_LENGTH = 200
_MAX_ATTEMPTS = 2_000_000
_REPEAT = re.compile(r"[*+{|]|(?<!\()\?")
_REPEATED_GROUP = re.compile(r"\)[*+{]|\{\d{3}")
_FUNCTIONS = ("search", "match", "fullmatch", "split", "findall", "sub")
_MATCH, _PATTERN = External("re.Match"), External("re.Pattern")
_NOT_KNOWN = Unknown("it is the result of a regular expression")

model_class(_MATCH.name)
model_class(_PATTERN.name)


def _is_quick(pattern: object, texts: tuple[object, ...]) -> bool:
    """Without a repeated group, backtracking can only share the text out among the pattern's choices."""
    if not isinstance(pattern, str) or not all(isinstance(text, str) for text in texts):
        return False
    length, choices = max(len(str(text)) for text in texts), len(_REPEAT.findall(pattern))
    return (
        max(len(pattern), length) <= _MAX_LENGTH
        and not _REPEATED_GROUP.search(pattern)
        and comb(length + choices, choices) <= _MAX_ATTEMPTS
    )


def _value(m: Machine, compute: Callable[[], Any]) -> Value:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = compute()
    except (NotConstant, re.error, LookupError, TypeError, ValueError, OverflowError):
        return _NOT_KNOWN
    if not isinstance(result, re.Match):
        return thaw(m, constant(result))

    def method(name: str) -> Native:
        return Native(lambda m, *args: _value(m, lambda: getattr(result, name)(*map(plain, args))))

    methods = {name: method(name) for name in ("group", "groups", "start", "end", "__getitem__")}
    return instance_of(_MATCH, {**methods, OPAQUE: NONE})


def _function(name: str) -> Callable[..., Value]:
    def model(m: Machine, pattern: Value, *texts: Value) -> Value:
        def compute() -> object:
            source, given = plain(pattern), tuple(map(plain, texts))
            if not given or not _is_quick(source, given):
                raise NotConstant
            return getattr(re, name)(source, *given)

        return _value(m, compute)

    return model


NATIVES.update({f"re.{name}": _function(name) for name in _FUNCTIONS})


@native("re.compile")
def compiled(m: Machine, pattern: Value) -> Value:
    def method(name: str) -> Native:
        return Native(lambda m, *texts: NATIVES[f"re.{name}"](m, pattern, *texts))

    return instance_of(_PATTERN, {**{name: method(name) for name in _FUNCTIONS}, OPAQUE: NONE})
