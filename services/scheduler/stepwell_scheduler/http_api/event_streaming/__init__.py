"""The protocol of `@langchain/react` and its siblings: commands to a thread, and one stream of its runs' events."""
