"""The trace: its records, its writer and its readers. Nothing here imports torch."""

from tensorsight.trace.catalog import list_runs, open_run
from tensorsight.trace.lines import TraceError

__all__ = ["TraceError", "list_runs", "open_run"]
