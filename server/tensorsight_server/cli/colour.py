"""Colour for what a command prints to a terminal."""

import os
import sys

RED, YELLOW, CYAN = 31, 33, 36


def coloured(text: str, colour: int) -> str:
    wanted = text and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{colour}m{text}\x1b[0m" if wanted else text
