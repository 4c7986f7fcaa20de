"""Runs a graph again on the recording of a run."""
