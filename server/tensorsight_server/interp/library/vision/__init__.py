"""Models of torchvision and PIL."""
