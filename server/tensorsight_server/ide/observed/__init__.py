"""What a run saw, placed on the code as it is now."""
