"""What a scheduler reads from the state service and commits to it: checkpoints, events and traces."""
