"""Hover tensor shapes, watch layers live and jump to the first NaN.

Importing this package loads no torch: that waits until watching starts.
"""

from tensorsight._version import __version__
from tensorsight.options import NanError
from tensorsight.watching import Watch, watch

__all__ = ["NanError", "Watch", "__version__", "watch"]
