"""Records the shape of each tensor variable while models are built and during the first steps."""
