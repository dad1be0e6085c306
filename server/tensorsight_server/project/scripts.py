"""What kind of program a file is, judged by its text alone."""

_TRAINING = (".step(", ".fit(", " Trainer(", ".Trainer(")


def trains(text: str) -> bool:
    return any(sign in text for sign in _TRAINING)


def has_model(text: str) -> bool:
    return "def forward(" in text


def tries_out_its_model(text: str) -> bool:
    """The numbers in such a demo at the end of a package's file are nobody's sizes."""
    return has_model(text) and not trains(text)
