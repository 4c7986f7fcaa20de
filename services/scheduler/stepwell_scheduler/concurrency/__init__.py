"""Threads, event loops and fair queues. Nothing here knows what a run is."""
