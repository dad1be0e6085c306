"""Hovers and inline values for a frame that a debugger has paused: real sizes under inferred names."""
