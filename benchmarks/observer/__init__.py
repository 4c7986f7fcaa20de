"""What the observer costs a run when it is down, and how fast it answers when it holds many."""
