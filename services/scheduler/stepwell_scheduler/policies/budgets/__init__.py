"""What model calls cost, and the limits on that."""
