"""The plumbing that the four services share."""
