"""The parts of a tool's policy that the scheduler and the gateway both apply."""
