"""What goes into the trace while training is healthy: the loss curve and samples of the layers."""
