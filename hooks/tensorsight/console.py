"""Our own messages. They go to stderr: the filters of `warnings` could turn them into errors."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable

from tensorsight.trace.records import Crash, Finding, NanSource

DEBUG_VARIABLE = "TENSORSIGHT_DEBUG"

presenters: list[
    Callable[[NanSource | Crash | Finding], bool]
] = []  # each says whether it has shown the record


def report(record: NanSource | Crash | Finding, words: str) -> None:
    """Say the words, unless a notebook has a better way to show the record."""
    if not any(present(record) for present in presenters):
        say(words)


def trace_of(fault: BaseException) -> str:
    """What to add to the message about an error of our own."""
    if os.environ.get(DEBUG_VARIABLE):
        return "\n" + "".join(traceback.format_exception(fault))
    return f" Set {DEBUG_VARIABLE}=1 to see where."


def say(text: str) -> None:
    with contextlib.suppress(Exception):  # stderr may be closed, missing or unable to encode the text
        sys.stderr.write(f"tensorsight: {text}\n")
        sys.stderr.flush()
