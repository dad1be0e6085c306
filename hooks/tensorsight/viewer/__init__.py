"""Reads a live tensor for a hover or for the tensor viewer, whose page is `view/tensor.js`."""
