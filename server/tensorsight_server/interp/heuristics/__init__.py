"""What names, uses and comments suggest about code that nothing calls."""
