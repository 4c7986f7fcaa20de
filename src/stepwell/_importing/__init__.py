"""Reads the database of LangGraph's own savers and stores, and sends what it holds to a scheduler."""
