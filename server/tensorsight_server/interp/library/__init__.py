"""Models of what calls user code or holds it: built-ins, the standard library, torch's containers."""
