"""Translates the public gRPC services into calls on `app`."""
