"""Tries a failed model call or tool call again, and then its fallback."""
