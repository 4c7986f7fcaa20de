"""The schedulers."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RingMember:
    """Describes one live scheduler.

    Attributes:
        agents: The version of each agent that it serves, by name.
        partitions: Its share of the 256 partitions into which sessions are hashed.
        runs: How many runs it holds.
        draining: Whether it is handing its runs back before it stops.
        kept: Whether it takes only the runs that began on its versions.
    """

    name: str
    address: str
    agents: dict[str, str]
    partitions: list[int]
    runs: int
    draining: bool
    kept: bool


@dataclass(frozen=True, slots=True)
class Ring:
    """Lists the live schedulers. `session_owner` names the one that owns the session that was asked about."""

    members: list[RingMember]
    session_owner: str
