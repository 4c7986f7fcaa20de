"""Keeps a long conversation within the window of its model, and leaves the transcript alone."""
