"""Child runs: starting them, and waiting for them."""
