"""Finds a deployment's unfinished runs that the code in this process could not continue.

It builds each graph and reads each session as a scheduler does. Only its peers differ: they are the deployment's public
address, through which nothing but a read can pass.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from stepwell import AsyncClient, Tool
from stepwell._client.connection import RECONNECT_SECONDS, Connection
from stepwell._client.decoding import decode
from stepwell._concurrency.tasks import Tasks
from stepwell._config import Settings
from stepwell._serving.batch_channel import BatchChannel
from stepwell._tools.for_graphs import offline_catalog
from stepwell.errors import (
    CheckpointNotFound,
    IncompatibleAgent,
    PermissionDenied,
    RunNotFound,
    Unauthenticated,
    Unavailable,
)
from stepwell.v1 import run_pb2, tool_pb2
from stepwell.v1 import upgrade_pb2 as pb
from stepwell.v1.journal_pb2 import ReadCatalogRequest
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef
from stepwell.v1.store_pb2 import RefreshItemsRequest
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.stored_data import part_with_tenant
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.engine.agents import Agent, Graph
from stepwell_scheduler.engine.upgrades import what_is_lost, why_call_cannot_run
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.journal.approvals import still_to_run
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.journal import read_journal
from stepwell_scheduler.storage.records import ROOT

_UNFINISHED = (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING, run_pb2.RUN_STATE_PAUSED)
_READS = {one.message_type: one.name for one in pb.StoredDataQuery.DESCRIPTOR.fields}
_PAGE_SIZE = 200
_AT_ONCE = 8
_TRIES = 3
_RUN_SECONDS = 2 * RECONNECT_SECONDS


@dataclass
class Finding:
    """A run, and why this code could not continue it or could not tell. What could not be read is empty."""

    tenant: str
    run: str
    agent: str = ""
    state: str = ""
    reason: str = ""


@dataclass
class UnfinishedRuns:
    """What `stepwell check --against` has found."""

    tenant: str | None = None
    """The one tenant that the credential can see, or None if it sees all."""
    compatible: int = 0
    incompatible: list[Finding] = field(default_factory=list)
    unchecked: list[Finding] = field(default_factory=list)


async def registered_tools(address: str) -> list[Tool]:
    """Give the tools that are registered in the credential's tenant, which a module may ask for as it loads."""
    async with _connect(address) as (_, peers):
        return await _registered_tools(peers, "")


async def check_unfinished_runs(
    address: str, settings: Settings, agents: Mapping[str, Agent], hosted: Sequence[Tool], only: Collection[str]
) -> UnfinishedRuns:
    """`hosted` has the config's tools. If `only` names any agents, the runs of others are left out."""
    bridge = Bridge(4 * _AT_ONCE, tasks := Tasks())
    try:
        async with _connect(address) as (connection, peers):
            graphs = Graphs(agents, Services(settings, peers, bridge), peers, CommitTimer(bridge))
            checker, request = _Checker(graphs, peers, only), pb.ListUnfinishedRunsRequest(page_size=_PAGE_SIZE)
            async for page in connection.pages(request, pb.ListUnfinishedRunsResponse):
                checker.report.tenant = None if page.every_tenant else page.tenant
                with offline_catalog([*await _registered_tools(peers, page.tenant), *hosted]):
                    await checker.check_page(page)
            return checker.report
    finally:
        await tasks.close()
        bridge.close()


class _Checker:
    """Gives each run the scheduler's verdict, and notes those for which there is none."""

    def __init__(self, graphs: Graphs, peers: Peers, only: Collection[str]) -> None:
        self.report = UnfinishedRuns()
        self._graphs = graphs
        self._peers = peers
        self._only = only
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def check_page(self, page: pb.ListUnfinishedRunsResponse) -> None:
        findings = [Finding(page.tenant, id) for id in page.run_ids]
        for finding, group in zip(findings, await asyncio.gather(*map(self._sort, findings)), strict=True):
            if group is not None:
                group.append(finding)

    async def _sort(self, finding: Finding) -> list[Finding] | None:
        """Check a run, and give the report's list in which it belongs, if any."""
        try:
            async with self._room, asyncio.timeout(_RUN_SECONDS):
                await self._check_latest(finding)
        except IncompatibleAgent as error:
            finding.reason = str(error)
            return self.report.incompatible
        except (Unavailable, Unauthenticated, PermissionDenied):
            raise
        except Exception as error:
            finding.reason = f"{type(error).__name__}: {str(error) or 'it was not read in time':.500}"
            return self.report.unchecked
        return None

    async def _check_latest(self, finding: Finding) -> None:
        request = ReadRunRequest(run=RunRef(tenant=finding.tenant, run_id=finding.run))
        for tries_left in reversed(range(_TRIES)):
            try:
                found = await self._peers.runs.ReadRun(request)
            except RunNotFound:  # It has been deleted since it was listed.
                return
            run = found.run.run
            if run.state not in _UNFINISHED or (self._only and run.agent not in self._only):
                return
            finding.agent, finding.state = run.agent, run_pb2.RunState.Name(run.state).removeprefix("RUN_STATE_")
            try:
                await self._check(finding.tenant, found)
            except CheckpointNotFound:  # A run that is under way can drop the checkpoint that is being read.
                if not tries_left:
                    raise
            else:
                self.report.compatible += 1
                return

    async def _check(self, tenant: str, found: ReadRunResponse) -> None:
        stored, run, saver = found.run, found.run.run, self._graphs.saver(tenant)
        if (agent := self._graphs.agents.get(run.agent)) is None:
            raise IncompatibleAgent(f"this code has no agent {run.agent!r}")
        checkpoints = await saver.checkpoints_of(run.session_id)
        if stored.checkpoint_id and await checkpoints.get(ROOT) is None:
            raise CheckpointNotFound("its session has no checkpoint")
        entries = await read_journal(self._peers, checkpoints.session, run.id) if stored.checkpoint_id else ()
        waiting = [one for one in entries if one.call.state == tool_pb2.TOOL_CALL_STATE_AWAITING_APPROVAL]
        version = run.agent_version

        async def check(graph: Graph) -> None:
            if stored.checkpoint_id and (lost := await what_is_lost(agent, graph, checkpoints, stored, version)):
                raise IncompatibleAgent(f"it needs {lost}, which this code lacks")
            for words, calls in (("waits for approval", waiting), ("is approved", still_to_run(entries).values())):
                for entry in calls:
                    if cause := why_call_cannot_run(entry, graph):
                        raise IncompatibleAgent(f"its call of {entry.call.tool!r} {words}, and cannot run: {cause}")

        await self._graphs.verify(saver, run, found.spec, check)


class _ReadOnlyChannel:
    """Stands for the channels to state and the gateway. It sends a read to the deployment, and refuses all else."""

    batched = direct = property(lambda self: self)

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def unary_unary(
        self, method: str, response_deserializer: Callable[[bytes], Any], **_: Any
    ) -> Callable[..., Awaitable[Any]]:
        async def call(read: Any, **_: Any) -> Any:
            # A factory's read of the store would start an item's time to live again.
            if isinstance(read, RefreshItemsRequest):
                return response_deserializer(b"")
            if read.DESCRIPTOR not in _READS:
                raise RuntimeError(f"a check only reads, so it cannot call {method.rpartition('/')[2]}")
            query = pb.StoredDataQuery(**{_READS[read.DESCRIPTOR]: read}).SerializeToString()
            request = pb.ReadStoredDataRequest(tenant=part_with_tenant(read).tenant, query=query)
            return response_deserializer((await self._connection.call(request, pb.ReadStoredDataResponse)).data)

        return call

    unary_stream = unary_unary


@contextlib.asynccontextmanager
async def _connect(address: str) -> AsyncIterator[tuple[Connection, Peers]]:
    async with AsyncClient(address) as client:
        client._connection.advice = "give --against the gRPC address of a deployment that is running"
        channel = cast(BatchChannel, _ReadOnlyChannel(client._connection))
        yield client._connection, Peers(channel, channel, channel, waits_out_outages=False)


async def _registered_tools(peers: Peers, tenant: str) -> list[Tool]:
    catalog = await peers.journal.ReadCatalog(ReadCatalogRequest(tenant=tenant))
    return [decode(Tool, tool) for tool in catalog.tools if tool.name in catalog.policies_json]
