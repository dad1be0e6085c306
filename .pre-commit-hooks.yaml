- id: tensorsight
  name: tensorsight check
  description: Report tensor bugs in Python files and notebooks, without running them.
  entry: tensorsight check
  language: python
  types_or: [python, jupyter]
  require_serial: true  # it spreads over the cores itself, and shows a failure once across files
