"""The abstract interpreter: runs a file's syntax tree on abstract values, and never the file itself."""

from .analysis import Analysis, analyze
from .budget import Cancelled
from .results import Entry, Instance, LiveModule, LiveName, ModuleInfo, ObservedModule, Report, Role, Seeds

__all__ = [
    "Analysis", "Cancelled", "Entry", "Instance", "LiveModule", "LiveName", "ModuleInfo", "ObservedModule",
    "Report", "Role", "Seeds", "analyze",
]  # fmt: skip
