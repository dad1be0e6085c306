"""Built-in layer classes. Importing this package registers them."""
