"""Assistants: named and versioned configurations of an agent."""
