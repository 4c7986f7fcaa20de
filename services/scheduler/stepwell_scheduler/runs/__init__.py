"""One run's life on this scheduler, from its claim to its release."""
