"""The Language Server Protocol. Only this package imports pygls and lsprotocol."""
