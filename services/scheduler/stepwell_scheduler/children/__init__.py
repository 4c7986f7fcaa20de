"""Child runs: starting them, waiting for them, and sharing their root's limits."""
