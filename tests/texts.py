"""Source text as tests of several kinds lay it out."""


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def position_of(text, marker):
    """The line from 1, and the column from 0."""
    before = text[: text.index(marker)].split("\n")
    return len(before), len(before[-1])
