"""Time and memory of the trace's readers as a log grows: `python -m tests.benchmarks.trace_growth`.

The usual log is that of large_trace.py, about a day's. Memory is the peak of what Python allocates, taken in
a second pass because tracing it is slow.
"""

import tempfile
from pathlib import Path

from tensorsight.trace import layout
from tensorsight.trace.observed_log import ObservedLog
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer
from tensorsight.view.report import render_report
from tests.benchmarks.analysis_growth import cost_of
from tests.benchmarks.large_trace import SIZE, write_log

READERS = {
    "The first NaN, without a snapshot": lambda log: Run(log.parent).nan_source,
    "The observed shapes": lambda log: ObservedLog(log).refresh(),
    "The layer view": lambda log: Summarizer(Run(log.parent)).view(),
    "The HTML report": lambda log: render_report(Summarizer(Run(log.parent))),
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        for size in (SIZE, 10 * SIZE):
            log = layout.log_path(Path(folder) / str(size), 0)
            write_log(log, size)
            for name, read in READERS.items():
                print(f"{size / 1e6:,.0f} MB. {name}: {cost_of(read, log)}", flush=True)
            log.unlink()


if __name__ == "__main__":
    main()
