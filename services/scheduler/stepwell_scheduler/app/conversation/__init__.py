"""An agent as another agent meets it: what it takes, what it replies, and what it asks. MCP and A2A share this."""
