"""Imports a thread as a session."""

import asyncio
import hashlib
import uuid
from collections.abc import Mapping
from typing import Any

from stepwell._auth.principal import Principal
from stepwell._wire import ids
from stepwell.errors import LeaseLost, SessionBusy, SessionExists, UnknownAgent
from stepwell.v1 import importing_pb2 as pb
from stepwell.v1.run_pb2 import Run
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.importing.draft import attributes_in, make_draft, metadata_of, owner_in
from stepwell_scheduler.app.importing.target import TO_WRITE, TargetSession
from stepwell_scheduler.cluster.membership import Membership
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.committer import CommitTimer


class ThreadImporter:
    """Makes sessions of the threads that an operator sends, and leaves alone those that have moved on."""

    def __init__(
        self, peers: Peers, graphs: Graphs, router: Router, membership: Membership, timer: CommitTimer
    ) -> None:
        self._peers = peers
        self._graphs = graphs
        self._router = router
        self._membership = membership
        self._timer = timer

    async def import_thread(self, request: pb.ImportThreadRequest, caller: Principal) -> pb.ImportThreadResponse:
        tenant = ids.check_tenant(request.tenant or caller.tenant)
        ids.check_id("its id", request.thread.id, required=True)
        metadata = metadata_of(request.thread)
        request.agent = request.agent or self._default_agent(metadata.get("graph_id"))
        if request.agent not in self._graphs.agents:
            return await self._router.forward(request.agent, request, pb.ImportThreadResponse, caller)
        # A client that hangs up must not leave the session half written.
        result = await asyncio.shield(self._timer.bridge.tasks.spawn(self._try(tenant, request, metadata)))
        if isinstance(result, LeaseLost | SessionExists):
            raise SessionBusy(f"another writer has taken session {request.thread.id!r}; import it again")
        if isinstance(result, Exception):
            raise result
        return result

    def _default_agent(self, graph_id: object) -> str:
        if graph_id and isinstance(graph_id, str):
            return graph_id
        if len(served := sorted(self._graphs.agents.keys() | self._membership.ring.agents)) != 1:
            raise UnknownAgent(f"its metadata has no graph_id; name its agent, which is one of: {', '.join(served)}")
        return served[0]

    async def _try(
        self, tenant: str, request: pb.ImportThreadRequest, metadata: Mapping[str, Any]
    ) -> pb.ImportThreadResponse | Exception:
        try:
            return await self._import(tenant, request, metadata)
        except Exception as error:
            return error

    async def _import(
        self, tenant: str, request: pb.ImportThreadRequest, metadata: Mapping[str, Any]
    ) -> pb.ImportThreadResponse:
        thread, owner, chosen = request.thread, owner_in(metadata), attributes_in(metadata, request.attribute_keys)
        digest = hashlib.blake2b(thread.SerializeToString(deterministic=True), digest_size=16).digest()
        target = TargetSession(tenant, thread, digest, self._peers, self._timer)
        if (outcome := await target.compare(owner)) not in TO_WRITE:
            return pb.ImportThreadResponse(outcome=outcome)
        run_id = ids.derive_run_id(tenant, thread.id, uuid.uuid4().hex)
        run = Run(id=run_id, agent=request.agent, session_id=thread.id, user_id=owner)
        draft = await make_draft(self._graphs, tenant, thread, run)
        outcome = await target.write(draft, chosen, self._graphs.agents[run.agent].version)
        has_run = outcome in TO_WRITE and draft.pause is not None
        return pb.ImportThreadResponse(outcome=outcome, run_id=run_id if has_run else "")
