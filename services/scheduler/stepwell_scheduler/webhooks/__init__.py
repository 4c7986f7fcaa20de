"""Tells the URLs that a run names, and the operator's, when the run ends or pauses."""
