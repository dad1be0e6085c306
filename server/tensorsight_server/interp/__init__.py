"""The abstract interpreter: runs a file's syntax tree on abstract values, and never the file itself."""

from .analysis import Analysis, analyze
from .core.budget import Cancelled
from .core.results import (
    Instance,
    LiveModule,
    LiveName,
    ModuleInfo,
    ObservedModule,
    Report,
    Role,
    Seeds,
    ShapeEntry,
)

__all__ = [
    "Analysis", "Cancelled", "Instance", "LiveModule", "LiveName", "ModuleInfo", "ObservedModule", "Report",
    "Role", "Seeds", "ShapeEntry", "analyze",
]  # fmt: skip
