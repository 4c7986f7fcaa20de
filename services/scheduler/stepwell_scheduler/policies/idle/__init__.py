"""Stops a node's `idle_timeout` from running while the node waits for Stepwell."""
