"""Lists a run's tool calls, and decides on those that wait for approval."""

import asyncio
import contextlib
from collections.abc import Iterable

from stepwell._auth.principal import Principal
from stepwell._serving.batch_channel import BatchChannel
from stepwell._wire.ids import parse_run_id
from stepwell.errors import IncompatibleAgent, RunNotFound
from stepwell.v1 import tool_pb2 as pb
from stepwell.v1.checkpoint_pb2 import SessionRef
from stepwell.v1.journal_pb2 import JournalEntry
from stepwell.v1.run_pb2 import RUN_STATE_PAUSED, RUN_STATE_SUCCEEDED, Run
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.thread_access import ThreadAccess
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.upgrades import check_compatible, why_call_cannot_run
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage.journal import read_journal

_MAY_RUN = (pb.APPROVAL_STATE_PENDING, pb.APPROVAL_STATE_APPROVED)


class Approvals:
    """Passes decisions on to the gateway, once it has checked that the run's next graph can run what is approved."""

    def __init__(
        self, gateway: BatchChannel, peers: Peers, graphs: Graphs, router: Router, threads: ThreadAccess
    ) -> None:
        self._threads = threads
        self._gateway = gateway
        self._router = router
        self._peers = peers
        self._graphs = graphs

    async def tool_calls(self, request: pb.ListToolCallsRequest, caller: Principal) -> pb.ListToolCallsResponse:
        response: pb.ListToolCallsResponse = await self._gateway.relay(request, caller)
        await self._add_versions(response.calls, caller.tenant)
        return response

    async def pending(self, request: pb.ListApprovalsRequest, caller: Principal) -> pb.ListApprovalsResponse:
        page: pb.ListApprovalsResponse = await self._gateway.relay(request, caller)
        calls = await self._threads.readable(caller, page.calls)
        await self._add_versions(calls, caller.tenant)
        return pb.ListApprovalsResponse(calls=calls, next_page_token=page.next_page_token)

    async def decide(self, request: pb.DecideApprovalRequest, caller: Principal) -> pb.DecideApprovalResponse:
        if request.approve and (found := await self._run_to_check(request.run_id, caller)):
            if not self._router.has_graph_for(agent := found.run.run.agent, found.run.run.agent_version):
                return await self._router.forward(agent, request, pb.DecideApprovalResponse, caller)
            session = SessionRef(tenant=caller.tenant, session_id=found.run.run.session_id)
            for entry in await read_journal(self._peers, session, found.run.run.id):
                if entry.call.id == request.call_id and entry.call.state == pb.TOOL_CALL_STATE_AWAITING_APPROVAL:
                    await self._check(entry, found, caller.tenant)
        response: pb.DecideApprovalResponse = await self._gateway.relay(request, caller)
        await self._add_versions([response.call], caller.tenant)
        return response

    async def _add_versions(self, calls: Iterable[pb.ToolCall], tenant: str) -> None:
        async def add(call: pb.ToolCall) -> None:
            with contextlib.suppress(RunNotFound):
                request = ReadRunRequest(run=RunRef(tenant=tenant, run_id=call.run_id))
                run = (await self._peers.runs.ReadRun(request)).run.run
                asked = runs_under = _version_at(run, call.create_time.ToMilliseconds())
                if call.HasField("start_time"):
                    runs_under = _version_at(run, call.start_time.ToMilliseconds())
                elif call.approval.state in _MAY_RUN and run.state < RUN_STATE_SUCCEEDED:
                    runs_under = self._router.version_for(run.agent, run.agent_version) or run.agent_version
                call.approval.asked_version = asked
                call.approval.changed_version = "" if runs_under == asked else runs_under

        await asyncio.gather(*(add(call) for call in calls if call.approval.agent))

    async def _run_to_check(self, run_id: str, caller: Principal) -> ReadRunResponse | None:
        """Give the run if it is paused, unless another scheduler has the very version that asked.

        A call from outside a run has none.
        """
        request = ReadRunRequest(run=RunRef(tenant=caller.tenant, run_id=parse_run_id(run_id)), with_spec=True)
        try:
            found = await self._peers.runs.ReadRun(request)
        except RunNotFound:
            return None
        run = found.run.run
        is_unchanged = self._router.is_pinned_elsewhere(run.agent, run.agent_version)
        return found if run.state == RUN_STATE_PAUSED and not is_unchanged else None

    async def _check(self, entry: JournalEntry, found: ReadRunResponse, tenant: str) -> None:
        stored, saver = found.run, self._graphs.saver(tenant)
        agent, checkpoints = self._graphs.agents[stored.run.agent], await saver.checkpoints_of(stored.run.session_id)

        async def check(graph: Graph) -> None:
            await check_compatible(agent, graph, checkpoints, stored, stored.run.agent_version)
            if cause := why_call_cannot_run(entry, graph):
                raise IncompatibleAgent(
                    f"version {agent.version} of {agent.name!r} cannot run this call of {entry.call.tool!r}: {cause}; "
                    f"the approval still waits: bring back version {stored.run.agent_version}, or reject the call"
                )

        await self._graphs.verify(saver, stored.run, found.spec, check)


def _version_at(run: Run, time_ms: int) -> str:
    """The journal's times and the run's are from the clock of one partition."""
    later = (change for change in run.version_changes if change.change_time.ToMilliseconds() > time_ms)
    return next((change.from_version for change in later), run.agent_version)
