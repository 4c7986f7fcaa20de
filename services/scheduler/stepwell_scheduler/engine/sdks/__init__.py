"""Hands the model calls that a run makes through a provider's own SDK to the model chain, at the HTTP client."""
