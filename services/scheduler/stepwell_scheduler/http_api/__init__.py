"""Translates the HTTP API of LangGraph's server into calls on `app`."""
