"""Python's statements, expressions and data model, run on abstract values."""
