"""Wraps the entry points of LangGraph, LangChain and asyncio. The wrappers act only inside a run or a replay."""
