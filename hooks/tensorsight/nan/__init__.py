"""Finds where the first NaN was born: judges each step's check, and replays the step after an alarm."""
