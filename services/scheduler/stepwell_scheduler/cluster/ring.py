"""Gives each partition to one scheduler. Every scheduler computes the same answer from the same members."""

import functools
import math
from collections import Counter
from collections.abc import Iterable

from stepwell._wire.ids import PARTITIONS, digest
from stepwell.v1.scheduler_pb2 import RingMember

_MAX_SHARE = 1.1


@functools.lru_cache(maxsize=64)
def assign(names: frozenset[str]) -> tuple[str, ...]:
    """Give each partition's owner, by rendezvous hashing with a cap on a member's share.

    Without the cap, 256 partitions are too few to even out among 16 members.
    """
    if not names:
        return ("",) * PARTITIONS
    cap = math.ceil(_MAX_SHARE * PARTITIONS / len(names))
    owners: dict[int, str] = {}
    shares: Counter[str] = Counter()
    for _, partition, name in sorted((digest(name, one), one, name) for name in names for one in range(PARTITIONS)):
        if partition not in owners and shares[name] < cap:
            owners[partition] = name
            shares[name] += 1
    return tuple(owners[partition] for partition in range(PARTITIONS))


class Ring:
    """Says which scheduler owns each partition.

    An agent's partitions are divided among the schedulers that serve it. One that drains owns nothing.
    """

    def __init__(self, members: Iterable[RingMember] = ()) -> None:
        self.members = sorted(members, key=lambda member: member.name)
        self.agents = {agent for member in self.members for agent in member.agents}
        active = [member for member in self.members if not member.draining]
        self.servers = {agent: frozenset(one.name for one in active if agent in one.agents) for agent in self.agents}
        self._everyone = frozenset(member.name for member in active)

    def owner(self, partition: int, agent: str | None = None) -> str:
        return assign(self._everyone if agent is None else self.servers.get(agent, frozenset()))[partition]

    def partitions(self, name: str, agent: str | None = None) -> list[int]:
        return [partition for partition in range(PARTITIONS) if self.owner(partition, agent) == name]

    def divides_like(self, other: "Ring") -> bool:
        return (self.servers, self._everyone) == (other.servers, other._everyone)
