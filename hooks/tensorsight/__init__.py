"""Hover tensor shapes, watch layers live and jump to the first NaN."""
