"""Authentication and authorisation: who is calling, and what they may do."""
