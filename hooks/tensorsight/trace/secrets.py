"""Tells a credential by its name, since traces and reports get passed around."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

MASK = "…"

_SECRET = re.compile(r"token$|key$|secret|passw|credential|auth|url$|uri$", re.IGNORECASE)
_ORDINARY_NAME = re.compile(
    r"(\b|_)(pad|[bes]os|unk|sep|cls|mask|start|end|stop|special|placeholder|per)[_.-]?token$"
    r"|(\b|_)(sort|label|text|image|input|output|target|metric|monitor)[_.-]?key$|\bauthors?$",
    re.IGNORECASE,
)
_ORDINARY_VALUE = re.compile(r"true|false|none|null|\w+://[\w.-]*(:\d+)?/?|", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)["']?\s*[=:]\s*""")
_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")


def may_be_secret(name: str, value: object) -> bool:
    return type(value) is str and bool(_SECRET.search(name))


def without_secrets(arguments: Iterable[str]) -> Iterator[str]:
    """A command line, with a mask for the values in `--token X`, `--token=X` and `wandb.api_key=X`.

    Unlike a setting that is left out, a mask gets noticed. So what is plainly harmless stays: `--pad_token`,
    a truth value, and a URL that is only a host.
    """
    option = ""
    for word in arguments:
        is_option = word.startswith("-")
        yield MASK if not is_option and _is_hidden(option, word) else _masked(word)
        option = word if (is_option or word.isupper()) and "=" not in word else ""  # yacs has `API_KEY X`


def _masked(word: str) -> str:
    """From its first secret on, since a word may hold several settings, as JSON does."""
    for match in _ASSIGNMENT.finditer(word):
        if _is_hidden(match[1], word[match.end() :]):
            word = word[: match.end()] + MASK
            break
    return _LOGIN.sub(MASK, word)


def _is_hidden(name: str, value: str) -> bool:
    is_ordinary = _ORDINARY_NAME.search(name) or _ORDINARY_VALUE.fullmatch(value)
    return may_be_secret(name, value) and not is_ordinary
