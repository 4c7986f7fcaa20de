"""Gives each partition to one scheduler. Every scheduler computes the same answer from the same members."""

import functools
import math
from collections import Counter
from collections.abc import Iterable

from stepwell._wire.ids import PARTITIONS, digest
from stepwell.v1.scheduler_pb2 import VERSION_STATE_CURRENT, AgentVersion, RingMember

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
    """Says which version of its agent a run is for, and which scheduler owns each partition.

    A version's partitions are divided among the schedulers that serve it. One that drains owns nothing, and a kept one
    only what no other can.
    """

    def __init__(self, members: Iterable[RingMember] = (), versions: Iterable[AgentVersion] = ()) -> None:
        """`versions` are those that are not gone."""
        self.members = sorted(members, key=lambda member: member.name)
        self.agents = {agent for member in self.members for agent in member.agents}
        self.current: dict[str, str] = {}
        """By agent, the version that takes new runs."""
        active = [member for member in self.members if not member.draining]
        self._everyone = _owners(active)
        self._servers: dict[tuple[str, str], frozenset[str]] = {}
        for one in versions:
            serving = [member for member in active if member.agents.get(one.agent) == one.version]
            self._servers[one.agent, one.version] = _owners(serving)
            if one.state == VERSION_STATE_CURRENT:
                self.current[one.agent] = one.version

    def version_for(self, agent: str, pinned: str = "") -> str:
        """Give the version on which a run goes on: its own unless that is gone, or else the current one, if any."""
        return pinned if (agent, pinned) in self._servers else self.current.get(agent, "")

    def servers(self, agent: str, pinned: str = "") -> frozenset[str]:
        return self._servers.get((agent, self.version_for(agent, pinned)), frozenset())

    def has_other_versions(self, agent: str, version: str) -> bool:
        return any(name == agent and other != version for name, other in self._servers)

    def owner(self, partition: int, agent: str | None = None, pinned: str = "") -> str:
        return assign(self._everyone if agent is None else self.servers(agent, pinned))[partition]

    def partitions(self, name: str, agent: str | None = None, pinned: str = "") -> list[int]:
        return [partition for partition in range(PARTITIONS) if self.owner(partition, agent, pinned) == name]

    def divides_like(self, other: "Ring") -> bool:
        return (self._servers, self.current, self._everyone) == (other._servers, other.current, other._everyone)


def _owners(members: list[RingMember]) -> frozenset[str]:
    return frozenset(one.name for one in members if not one.kept) or frozenset(one.name for one in members)
