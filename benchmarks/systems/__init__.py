"""The systems to compare. To add one, write a module with a `start()` that gives a `System`, and list it here."""

import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple, Protocol

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".tools/peers"


class Entry(NamedTuple):
    title: str
    durable: bool
    environment: str | None = None
    """Its folder in PEERS, which scripts/install_peers.sh makes."""

    @property
    def python(self):
        return PEERS / self.environment / "bin/python" if self.environment else sys.executable


SYSTEMS = {
    "memory": Entry("LangGraph, in memory", durable=False),
    "postgres": Entry("LangGraph + Postgres", durable=True, environment="postgres"),
    "stepwell": Entry("Stepwell", durable=True),
    "langgraph-dev": Entry("langgraph dev", durable=False, environment="langgraph-dev"),
    "aegra": Entry("Aegra", durable=True, environment="aegra"),
}


class Variant(NamedTuple):
    """Another way to run a system, on some of the workloads."""

    system: str
    title: str
    workloads: tuple[str, ...]
    options: dict[str, object]


REAL = ("real-watched", "real-unwatched")
SCRIPTED = ("lean-1", "guarded-1", "lean-64", "guarded-64")
VARIANTS = {
    "stepwell-http": Variant("stepwell", "Stepwell, over HTTP", REAL, {"http": True}),
    "stepwell-superstep": Variant("stepwell", "Stepwell, superstep", SCRIPTED, {"commit": "superstep"}),
    "postgres-sync": Variant("postgres", "LangGraph + Postgres, sync", SCRIPTED, {"durability": "sync"}),
}


class System(Protocol):
    servers: dict[str, int]
    """The pid of each server, by name. Every other process below the driver counts as the client."""
    durability: str
    versions: dict[str, str]

    async def prepare(self, callers: int) -> None:
        """Get ready for a workload, off the clock: connect, and drop what would slow it from the one before."""

    async def run(self, agent: str, session: str, input: dict, caller: int) -> list[object]:
        """Run a graph of `graphs.py` to its end, and return the session's messages."""

    def watch(self, agent: str, session: str, input: dict, caller: int) -> AsyncIterator[str]:
        """Run it likewise, and give the model's text as it comes."""

    async def stored_bytes(self) -> int:
        """The size of its stores. Only the long session asks."""
