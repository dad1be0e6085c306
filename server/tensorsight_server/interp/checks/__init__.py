"""Mistakes that no single shape rule can see."""
