"""Records each call for traces, metrics and replays."""
