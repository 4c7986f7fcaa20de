"""Coerces, checks and repairs the arguments that a model gives a tool."""
