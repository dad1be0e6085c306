"""Source text, positions and forgiving parsing. Knows nothing of tensors."""
