"""Steering: how a user's message reaches a run that is under way."""
