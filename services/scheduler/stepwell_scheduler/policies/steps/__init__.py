"""Limits how many model and tool calls a run makes."""
