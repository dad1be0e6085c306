"""Findings about the gradients and the training loop. Each stays quiet until it has seen enough."""
