"""Serves each agent as a tool of the Model Context Protocol. Only `routes` may be imported without `stepwell[mcp]`."""
