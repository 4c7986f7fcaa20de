"""The HTTP API that LangGraph's SDKs speak, as a translation onto the public RPCs."""
