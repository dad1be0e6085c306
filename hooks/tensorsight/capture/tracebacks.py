"""What the traceback of an error tells: how it ended a run, and what the code that raised could see."""

from __future__ import annotations

import contextlib

from torch import Tensor

from tensorsight.capture import frames
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.variables import variables_of
from tensorsight.trace.records import Location

MAX_MESSAGE = 2_000


def describe_ending(error: BaseException | None) -> tuple[str | None, str, Location | None]:
    """The `error`, `message` and `location` of the record that ends a log."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None, "", None
    if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
        error = error.__context__  # a trainer has shut down in good order
    name, message = type(error).__name__, ""
    with contextlib.suppress(Exception):
        message = str(error)[:MAX_MESSAGE]
    if isinstance(error, SystemExit):
        name, message = (f"exit {error.code}", "") if isinstance(error.code, int) else ("exit 1", message)
    sites = [(entry.tb_frame.f_code, entry.tb_lineno) for entry in frames.traceback_entries(error)]
    users = [site for site in sites if frames.is_users(site[0].co_filename)]
    own = [site for site in users if frames.is_own(site[0].co_filename)] or users
    places = [frames.location(*site) for site in reversed(own)]
    written = (place for place in places if place.code)  # unlike the methods that `namedtuple` generates
    return name, message, next(written, places[0]) if places else None


def tensors_in_frames(error: BaseException) -> list[Tensor]:
    """What the code that raised could see: its innermost frames, out to the first that is the user's."""
    found: list[Tensor] = []
    for entry in reversed(frames.traceback_entries(error)):
        frame = entry.tb_frame
        if frames.is_ours(frame.f_code.co_filename):
            continue
        found += tensors_in(variables_of(frame))
        if frames.is_users(frame.f_code.co_filename):
            break
    return found
