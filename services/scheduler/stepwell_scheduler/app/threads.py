"""Threads. A thread is a session with its foremost run, and its metadata is the session's attributes."""

import asyncio
import contextlib
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from stepwell._wire.ids import check_id
from stepwell._wire.names import name_of
from stepwell._wire.ttl import Strategy
from stepwell.errors import (
    CheckpointNotFound,
    DataLost,
    InvalidArgument,
    RunNotFound,
    SessionBusy,
    SessionExists,
    SessionNotFound,
)
from stepwell.v1 import session_pb2 as pb
from stepwell.v1.run_state_pb2 import StoredRun
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.segments import labels_of
from stepwell_scheduler.app.session_search import UNREADABLE
from stepwell_scheduler.storage.records import ROOT

_TEMPORARY = "00000000-0000-8"
"""This begins the id of a thread that is deleted after its one run. No random UUID has the version 8."""


def new_thread_id(random_id: str, *, temporary: bool) -> str:
    """Give the UUID of a thread that a run makes for itself."""
    return _TEMPORARY + random_id[len(_TEMPORARY) :] if temporary else random_id


_PRUNED_AT_ONCE = 8


@dataclass(frozen=True, slots=True)
class Thread:
    """A session, as LangGraph's clients know one."""

    session: pb.Session
    front: StoredRun = field(default_factory=StoredRun)
    """Its active run, or else its last."""
    config: dict[str, Any] = field(default_factory=dict)
    """What that run's request gave as its config. `configurable` is left empty, since it may hold keys."""

    @classmethod
    async def of(cls, client: ClientCall, session: pb.Session) -> Self:
        if run_id := session.active_run_id or session.last_run_id:
            with contextlib.suppress(RunNotFound, DataLost):
                found = await client.read_run(run_id, with_labels=True)
                config = labels_of(found, found.run.run.segment).get("config", {})
                return cls(session, found.run, config | {"configurable": {}})
        return cls(session)

    @property
    def status(self) -> str:
        return name_of(pb.SessionStatus.DESCRIPTOR, self.session.status).lower()

    async def values_json(self, client: ClientCall) -> str | None:
        """Give None for a thread with no state that can be read."""
        if self.session.agent:
            with contextlib.suppress(*UNREADABLE):
                request = pb.GetStateRequest(session_id=self.session.id)
                return (await client.ask(client.api.sessions.state, request)).values_json
        return None


async def get_thread(client: ClientCall, id: str) -> Thread:
    return await Thread.of(client, await client.session(id))


async def search_threads(client: ClientCall, request: pb.ListSessionsRequest, offset: int) -> list[Thread]:
    found = await client.ask(client.api.sessions.search, request, _TEMPORARY, offset)
    if client.api.authorizer.applies_to(client.caller):
        client.caller = client.caller.permit({session.id: session.user_id for session in found.sessions})
    return await asyncio.gather(*(Thread.of(client, session) for session in found.sessions))


async def count_threads(client: ClientCall, request: pb.ListSessionsRequest) -> int:
    request.count = True
    return (await client.ask(client.api.sessions.search, request, _TEMPORARY)).count


async def create_thread(
    client: ClientCall,
    id: str,
    metadata: Mapping[str, Any],
    *,
    may_exist: bool,
    ttl: pb.Ttl | None = None,
    supersteps: Sequence[pb.Superstep] = (),
) -> Thread:
    """A backend that names a `user_id` in the metadata makes the thread that user's. `graph_id` applies supersteps."""
    request = pb.StartSessionRequest(
        session_id=id or str(uuid.uuid4()), attributes=_as_attributes(metadata), ttl=ttl, supersteps=supersteps
    )
    if isinstance(owner := metadata.get("user_id"), str) and not client.caller.end_user:
        request.user_id = owner
    if supersteps:
        if not (agent := metadata.get("graph_id")) or not isinstance(agent, str):
            raise InvalidArgument("supersteps need a graph to apply them; name it as metadata.graph_id")
        request.agent = agent
    creating = ClientCall(client.api, await client.api.thread_access.permit_creation(request, client.caller, may_exist))
    try:
        return await Thread.of(client, await creating.ask(client.api.sessions.start, request))
    except SessionExists:
        if not may_exist:
            raise
    return await get_thread(client, request.session_id)


async def change_metadata(
    client: ClientCall, id: str, metadata: Mapping[str, Any], ttl: pb.Ttl | None = None
) -> pb.Session:
    await client.session(id)
    request = pb.SetAttributesRequest(session_id=id, attributes=_as_attributes(metadata), ttl=ttl)
    return await client.ask(client.api.sessions.set_attributes, request)


async def copy_thread(client: ClientCall, id: str, acknowledged: Sequence[str]) -> Thread:
    sessions, fork = client.api.sessions, pb.ForkSessionRequest(session_id=id, acknowledged_call_ids=acknowledged)
    try:
        made = await client.ask(sessions.fork, fork, guards_undeclared=True)
    except CheckpointNotFound:
        blank = await client.session(id)
        if await (await client.checkpoints(blank.id)).get(ROOT):
            raise
        twin = pb.SetAttributesRequest(session_id=str(uuid.uuid4()), attributes=blank.attributes)
        twin.user_id = client.caller.end_user or blank.user_id
        made = await client.ask(sessions.set_attributes, twin)
    return await Thread.of(client, made)


async def delete_thread(client: ClientCall, id: str) -> None:
    await client.ask(client.api.sessions.delete, pb.DeleteSessionRequest(session_id=(await client.session(id)).id))


async def prune_threads(client: ClientCall, ids: Sequence[str], strategy: Strategy) -> int:
    """Say how many were deleted or pruned. One that is missing or another's is passed over, as is one too busy."""
    unique = list(dict.fromkeys(check_id("an id of thread_ids", id, required=True) for id in ids))

    async def prune(id: str) -> bool:
        with contextlib.suppress(SessionNotFound, SessionBusy):
            if strategy == "delete":
                await delete_thread(client, id)
            else:
                await client.ask(client.api.sessions.prune, pb.PruneSessionRequest(session_id=id))
            return True
        return False

    # The first goes alone, since it is the one that counts against the tenant's rate, which may refuse the request.
    count = sum([await prune(id) for id in unique[:1]])
    for start in range(1, len(unique), _PRUNED_AT_ONCE):
        count += sum(await asyncio.gather(*map(prune, unique[start : start + _PRUNED_AT_ONCE])))
    return count


async def measure_thread(client: ClientCall, id: str) -> pb.SessionStorage:
    return await client.ask(client.api.sessions.storage, pb.GetSessionStorageRequest(session_id=id))


def _as_attributes(metadata: Mapping[str, Any]) -> dict[str, pb.Attribute]:
    return {name: pb.Attribute(value_json=json.dumps(one, ensure_ascii=False)) for name, one in metadata.items()}
