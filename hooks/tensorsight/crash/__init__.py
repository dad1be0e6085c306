"""Explains the error that ended a run: a bad operand or index, a spoiled graph, or a lack of memory."""
