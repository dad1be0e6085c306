"""Models of the libraries that run the training loop for the user: they call the user's hooks in order."""
