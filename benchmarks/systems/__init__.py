"""The systems to compare. To add one, write a module with a `start()` that gives a `System`, and list it here."""

from typing import Protocol

FLOOR = "memory"
SYSTEMS = [FLOOR, "stepwell"]


class System(Protocol):
    servers: dict[str, int]
    """The pid of each process that serves runs, by name. Their CPU is added to the client's."""

    async def run(self, agent: str, session: str, text: str) -> list[object]:
        """Run a graph of `graphs.py` to its end on one user message, and return the session's messages."""

    async def stored_bytes(self) -> int | None:
        """The size of its store, if it has one."""
