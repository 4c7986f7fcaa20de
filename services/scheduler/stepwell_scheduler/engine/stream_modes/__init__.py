"""Records the stream modes `tasks`, `checkpoints`, `debug`, `tools` and `events`, for a run that asks for them."""
