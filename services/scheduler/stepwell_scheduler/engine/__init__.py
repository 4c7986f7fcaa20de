"""All that knows LangGraph and LangChain from within: loading graphs, intercepting their calls, and the saver."""
