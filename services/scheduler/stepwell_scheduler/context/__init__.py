"""Who and what a run is, and the signal that stops it."""
