"""Stops a model that keeps repeating its tool calls."""
