"""Models of the libraries that read data. Only a file's header is read, and nothing is unpickled."""
