"""Finds the traces of a workspace, follows them, and maps what they recorded onto today's files."""
