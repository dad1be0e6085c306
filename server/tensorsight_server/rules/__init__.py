"""Shape rules."""
