"""Why a replay can end without a source."""


class Abandoned(BaseException):
    """The replay cannot go on. The user's `except Exception` must not swallow this."""


class CommunicationError(Abandoned):
    """It has come to a collective."""


class NotRecordedError(Abandoned):
    def __init__(self) -> None:
        super().__init__(
            "this loop has too many small ops between its module calls to record them on every step;"
            " run with --save-batch (save_batch=True) to record them all"
        )


class StayedFiniteError(Abandoned):
    """It ran to its end, and the value did not come again."""
