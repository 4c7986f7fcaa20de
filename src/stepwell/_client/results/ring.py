"""The schedulers."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RingMember:
    name: str
    address: str
    agents: dict[str, str]
    partitions: list[int]
    runs: int
    draining: bool


@dataclass(frozen=True, slots=True)
class Ring:
    members: list[RingMember]
    session_owner: str
