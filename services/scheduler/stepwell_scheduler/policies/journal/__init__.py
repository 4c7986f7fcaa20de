"""Records each tool call in the gateway before it runs, so that none takes effect twice."""
