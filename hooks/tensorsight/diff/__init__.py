"""Compares two runs: where they part, and what they were set up with. Imports no torch."""
