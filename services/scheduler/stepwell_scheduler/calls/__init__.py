"""A model call, a tool call, and the chain of links that each passes."""
