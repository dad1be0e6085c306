"""The training step, which belongs to no feature. `lifecycle` follows it, and announces its `events`."""
