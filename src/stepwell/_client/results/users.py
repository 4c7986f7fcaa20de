"""What became of a user's data."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Erasure:
    """Counts what was deleted of a user, and names what was left since it may also be someone else's.

    Attributes:
        direct_calls: The user's calls of hosted tools from outside a run.
        keys: Its API keys.
        shared_session_ids: The sessions of other owners in which the user has had a run.
        shared_namespaces: The store's namespaces that end with the user's id, and that no setting names as the user's.
    """

    sessions: int
    direct_calls: int
    store_items: int
    keys: int
    assistants: int
    crons: int
    shared_session_ids: list[str]
    shared_namespaces: list[list[str]]
