"""Keeps the list of schedulers, and tells from it which versions of each agent are served, and which is current."""

import itertools
from typing import Any, NamedTuple

import structlog

from stepwell._redis.database import Database, as_dict
from stepwell._wire.ids import PARTITIONS, digest
from stepwell.v1 import scheduler_pb2 as pb
from stepwell.v1.cluster_pb2 import HeartbeatRequest, RevokeRequest

log = structlog.get_logger()


class RingView(NamedTuple):
    """Holds the live schedulers, and the versions that are not gone, at one instant."""

    members: list[pb.RingMember]
    versions: list[pb.AgentVersion]

    def lets_move(self, agent: str, pinned: str, to: str) -> bool:
        """Say whether a run may leave its version for another: its own is gone, and no third one is current."""
        states = {one.version: one.state for one in self.versions if one.agent == agent}
        return pinned not in states and (not states or states.get(to) == pb.VERSION_STATE_CURRENT)


async def read_ring(database: Database) -> RingView:
    return await announce(database, HeartbeatRequest())


async def revoke(database: Database, request: RevokeRequest) -> bool:
    """Take a scheduler out of the ring and end its leases, unless it has been heard from. Say whether it was dead."""
    args = {"name": request.name, "suspected": request.holder, "silent_ms": request.silent_ms}
    _, dead = await database.script("announce", "ring", **args)
    if dead:
        await _revoke_leases(database, dead)
    return bool(dead)


async def announce(database: Database, request: HeartbeatRequest) -> RingView:
    member = request.member
    flags = {"draining": member.draining, "kept": member.kept, "restarting": request.restarting}
    agents = itertools.chain(*sorted(member.agents.items()))
    entry = {
        "member": member.SerializeToString(),
        "routing": digest(member.address, request.deploy_id, *flags.values(), *agents),
        "holder": request.holder,
        "address": member.address,
        "agents": dict(member.agents),
        "deploy_id": request.deploy_id,
        "wait_ms": request.restart_wait_ms,
        **flags,
    }
    times = {"lease_ms": request.lease_ms, "silent_ms": request.uptime_ms}
    entries, dead = await database.script("announce", "ring", name=member.name, entry=entry, quiet=True, **times)
    if dead:
        await _revoke_leases(database, dead)
    return _view(entries)


async def _revoke_leases(database: Database, holder: bytes) -> None:
    counts = await database.script_across("revoke_leases", dict.fromkeys(range(PARTITIONS), 0), holder=holder)
    if runs := sum(counts.values()):
        log.warning("revoked the leases of a scheduler that has died", holder=holder.decode(), runs=runs)
    # The sweeps that its lapse began may have come before this.
    await database.script("send_hint", "ring", hint=["ring"])


def _view(entries: list[Any]) -> RingView:
    members: list[pb.RingMember] = []
    versions: dict[tuple[str, str], pb.AgentVersion] = {}
    takes_new_runs = set()
    for packed, is_live, holds_versions, times in entries:
        member, deployed = pb.RingMember.FromString(packed), as_dict(times)
        if is_live:
            members.append(member)
        for agent, name in member.agents.items() if holds_versions else ():
            version = versions.setdefault(
                (agent, name), pb.AgentVersion(agent=agent, version=name, state=pb.VERSION_STATE_RESTARTING)
            )
            if (time := int(deployed.get(agent.encode(), 0))) > _deployed_ms(version):
                version.deploy_time.FromMilliseconds(time)
            if is_live and not member.draining:
                version.state = pb.VERSION_STATE_SERVING
                takes_new_runs |= set() if member.kept else {(agent, name)}
    ordered = sorted(versions.values(), key=lambda one: (one.agent, -_deployed_ms(one), one.version))
    able = (one for one in ordered if (one.agent, one.version) in takes_new_runs)
    for _, newest_first in itertools.groupby(able, lambda one: one.agent):
        next(newest_first).state = pb.VERSION_STATE_CURRENT
    return RingView(sorted(members, key=lambda member: member.name), ordered)


def _deployed_ms(version: pb.AgentVersion) -> int:
    return version.deploy_time.ToMilliseconds()
