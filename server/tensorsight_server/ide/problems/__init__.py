"""Diagnostics, quick fixes and the other actions that edit code."""
