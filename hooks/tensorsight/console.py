"""Our own messages. They go to stderr: the filters of `warnings` could turn them into errors."""

import contextlib
import sys


def say(text: str) -> None:
    with contextlib.suppress(Exception):  # stderr may be closed, missing or unable to encode the text
        sys.stderr.write(f"tensorsight: {text}\n")
        sys.stderr.flush()
