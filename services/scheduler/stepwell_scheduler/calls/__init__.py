"""The model and tool calls of an unchanged graph, and the chains that they pass."""
