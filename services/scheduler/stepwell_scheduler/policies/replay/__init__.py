"""Replay: a node that starts again gets the replies of its model calls that had finished."""
