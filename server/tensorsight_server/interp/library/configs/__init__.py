"""Models of the libraries that read a project's configuration."""
