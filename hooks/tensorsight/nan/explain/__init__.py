"""Which input of an op accounts for a non-finite value, and why the op made it."""
