"""Why a replay can end without a source."""


class Abandoned(BaseException):
    """The replay cannot go on. The user's `except Exception` must not swallow this."""


class CommunicationError(Abandoned):
    """It has come to a collective."""


class StayedFiniteError(Abandoned):
    """It ran to its end, and the value did not come again."""
