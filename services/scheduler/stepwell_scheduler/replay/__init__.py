"""Records what a graph asks of the world, and runs a graph again on the recording."""
