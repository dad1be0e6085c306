"""Sees what training does: the patches on torch, the layers, their statistics and the step count."""
