"""The asyncio building blocks that every part shares: owned tasks, batching and back-off."""
