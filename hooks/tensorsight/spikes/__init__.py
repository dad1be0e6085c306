"""Loss spikes and divergence: when they are, what moved first, and what follows the report."""
