"""Values of Python objects, the state of an analysis, and its limits. Nothing here walks a statement."""
