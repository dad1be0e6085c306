"""Runs a step again with every op in view, and undoes whatever that changed."""
