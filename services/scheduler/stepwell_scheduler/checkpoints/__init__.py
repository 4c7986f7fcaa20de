"""LangGraph's checkpoints, as the state service keeps them."""
