"""Hovers, inlay hints and listings of shapes."""
