"""Chooses the entry points of an analysis, and makes up the arguments that no caller gives."""
