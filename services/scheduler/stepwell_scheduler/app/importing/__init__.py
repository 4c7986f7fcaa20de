"""Takes in the threads and the store of LangGraph's own savers."""
