"""Turns what each call saw into the one named shape that is shown for an expression."""
