"""Moves a service's idle sessions from Redis to SQL, and back. docs/internals/storage.md gives the protocol."""
