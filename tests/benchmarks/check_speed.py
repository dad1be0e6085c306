"""How fast `tensorsight check` is, and what it reports: `python -m tests.benchmarks.check_speed FOLDER`.

The folder holds the corpus: see corpus.py.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

from tests.benchmarks import corpus
from tests.local import TENSORSIGHT


def main(folder):
    files = corpus.files_in(folder, corpus.CHECKED)
    lines = sum((folder / file).read_bytes().count(b"\n") for file in files)
    started = time.monotonic()
    subprocess.run([TENSORSIGHT, "check", *files], cwd=folder)
    seconds, usage = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{lines:,} lines in {seconds:.0f} s: {lines / seconds:,.0f} lines a second, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss >> 10} MB in one process"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
