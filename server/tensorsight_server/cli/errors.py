"""How a command gives up."""


class CommandError(Exception):
    """The message names the cause, and is shown without a traceback."""
