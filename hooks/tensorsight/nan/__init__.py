"""Finds where the first NaN was born: a tape of each step, a sentinel, and one replay after an alarm."""
