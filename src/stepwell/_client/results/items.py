"""The items of the long-term store."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True)
class Item:
    """A JSON object in the long-term store, under a namespace and a key.

    Attributes:
        score: Its cosine similarity to a search's query. None with no query, and if the item has no vector.
    """

    namespace: list[str]
    key: str
    value: dict[str, Any]
    create_time: datetime
    update_time: datetime
    score: float | None


@dataclass(frozen=True, slots=True)
class IndexFailure:
    """An item that could not be embedded, and stays as it was."""

    namespace: list[str]
    key: str
    error: str


@dataclass(frozen=True, slots=True)
class IndexProgress:
    """Says how far `index_items` has come.

    Attributes:
        total: How many items there were to index when it began.
        indexed: How many it has indexed so far.
        failures: Those that it has passed over since the last report.
    """

    total: int
    indexed: int
    failures: list[IndexFailure]
