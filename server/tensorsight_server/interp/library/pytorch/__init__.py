"""Models of the parts of torch that hold or call user code."""
