"""The means to see training: patches on torch, stack frames, layers and their statistics."""
