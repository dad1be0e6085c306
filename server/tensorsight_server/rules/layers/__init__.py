"""Built-in layer classes."""
