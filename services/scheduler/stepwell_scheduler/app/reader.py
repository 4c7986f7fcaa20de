"""Reads, awaits and watches runs. Their output and their updates are derived from checkpoints, never stored whole."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence

import structlog

from stepwell._auth.principal import Principal, Role
from stepwell._concurrency.tasks import wait_for
from stepwell.errors import CheckpointNotFound, Unavailable, UnknownAgent
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import ReadRunRequest, ReadRunResponse, RunRef, RunSpec, StoredEvent, StoredRun
from stepwell.v1.scheduler_pb2 import GetRunRequest, GetRunResponse, WatchRunResponse
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.cluster.routing import Router
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.outputs import output_of
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs.followers import Follower
from stepwell_scheduler.runs.held_runs import HeldRuns
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.records import OUTPUT, ROOT, last_write

log = structlog.get_logger()

UNDER_WAY = (run_pb2.RUN_STATE_QUEUED, run_pb2.RUN_STATE_RUNNING)
# Hints can be lost, so a follower also looks for itself.
_POLL_SECONDS = 5.0
_WATCHER_MEMORY_BYTES = 8 * 2**20
_RESPONSE_BYTES = 2**16


class RunReader:
    """Reads and follows runs for a caller that has been checked already."""

    def __init__(self, held: HeldRuns, peers: Peers, graphs: Graphs, router: Router, closing: asyncio.Event) -> None:
        self._held = held
        self._runs = peers.runs
        self._graphs = graphs
        self._router = router
        self._closing = closing

    async def get(self, ref: RunRef) -> run_pb2.Run:
        return await self.with_output(ref, (await self._runs.ReadRun(ReadRunRequest(run=ref))).run)

    async def wait(self, ref: RunRef) -> run_pb2.Run:
        with self._held.followers.follow(ref, events=False) as follower:
            while True:
                follower.woken.clear()
                if follower.ended and follower.ended.HasField("output_json"):
                    return follower.ended
                if ref not in self._held:
                    stored = (await self._runs.ReadRun(ReadRunRequest(run=ref, follower=self._held.holder))).run
                    if stored.run.state not in UNDER_WAY:
                        return await self.with_output(ref, stored, follower)
                await self._sleep(follower)

    async def watch(self, ref: RunRef, cursor: int) -> AsyncGenerator[WatchRunResponse, None]:
        checkpoints: CheckpointReader | None = None
        with self._held.followers.follow(ref, events=True) as follower:
            while True:
                follower.woken.clear()
                # Only a page from state can show that the caller's cursor is one of this run's.
                if checkpoints is not None:
                    events = await _take_inbox(follower, cursor)
                    cursor = events[-1].sequence if events else cursor
                    if (ended := follower.ended) and ended.HasField("output_json") and follower.last == cursor + 1:
                        yield WatchRunResponse(events=[*events, _state_event(ended, follower.last)], run=ended)
                        return
                    if events:
                        yield WatchRunResponse(events=events)
                        continue
                if not follower.stale:
                    await self._sleep(follower)
                    continue
                follower.stale = False
                page, events = await self._read_page(ref, cursor)
                run = page.run.run
                if checkpoints is None or checkpoints.cache.size > _WATCHER_MEMORY_BYTES:
                    checkpoints = await self._graphs.checkpoints(ref.tenant, run.session_id)
                if page.events:
                    events += await _as_events(page.events, page.events[0].event.sequence, checkpoints)
                cursor = events[-1].sequence if events else cursor
                if run.state not in UNDER_WAY and (cursor >= page.run.last_sequence or not page.events):
                    events += [] if page.events else [_state_event(run, page.run.last_sequence)]
                    yield WatchRunResponse(events=events, run=await self.with_output(ref, page.run, follower))
                    return
                follower.stale |= cursor < page.run.last_sequence
                if events:
                    yield WatchRunResponse(events=events)

    async def _read_page(self, ref: RunRef, cursor: int) -> tuple[ReadRunResponse, list[run_pb2.Event]]:
        """Give the events after the cursor, and a GAP if they do not follow on from it."""
        request = ReadRunRequest(run=ref, after_sequence=max(cursor, 0), follower=self._held.holder)
        page = await self._runs.ReadRun(request)
        last, stopped = page.run.last_sequence, page.run.run.state not in UNDER_WAY
        if foreign := not 0 <= cursor <= last:
            request.after_sequence = 0
            page = await self._runs.ReadRun(request)
        if page.events:
            before = page.events[0].event.sequence - 1
        else:
            before = last - 1 if stopped and (foreign or cursor < last) else last
        gap = run_pb2.Event(sequence=before, kind=run_pb2.EVENT_KIND_GAP)
        return page, [gap] if foreign or before > cursor else []

    async def _sleep(self, follower: Follower) -> None:
        if not self._closing.is_set() and not await wait_for(follower.woken, _POLL_SECONDS):
            follower.stale = True
        if self._closing.is_set() and not (follower.ended and follower.ended.state not in UNDER_WAY):
            raise Unavailable("this scheduler is stopping; call again")

    async def with_output(self, ref: RunRef, stored: StoredRun, follower: Follower | None = None) -> run_pb2.Run:
        run = stored.run
        if run.state in UNDER_WAY or not stored.checkpoint_id:
            return run
        if follower and follower.ended and follower.ended.HasField("output_json"):
            return follower.ended
        if follower and (output := self._held.followers.outputs.pop((ref.tenant, ref.run_id), None)):
            run.output_json = output
            return run
        is_local = run.agent in self._graphs.agents
        if not is_local or self._router.is_pinned_elsewhere(run.agent, run.agent_version):
            # While the run's own version cannot be reached, this one's graph reads what it can.
            with contextlib.suppress(UnknownAgent, *[Unavailable] * is_local):
                request, reader = GetRunRequest(run_id=run.id), Principal(ref.tenant, "", Role.CALLER)
                there = (await self._router.forward(run.agent, request, GetRunResponse, reader, run.agent_version)).run
                if there.segment == run.segment and there.HasField("output_json"):
                    run.output_json = there.output_json
                return run
        if not is_local:
            return run
        try:
            if (output := await self._read_output(ref, stored)) is not None:
                run.output_json = output
        except Unavailable:
            raise
        except Exception as error:
            log.warning("the agent's graph cannot read a run's output", run=run.id, error=repr(error))
        return run

    async def _read_output(self, ref: RunRef, stored: StoredRun) -> str | None:
        saver, spec = self._graphs.saver(ref.tenant), RunSpec()
        checkpoints = await saver.checkpoints_of(stored.run.session_id)
        if (record := await checkpoints.get(ROOT, stored.checkpoint_id)) is None:
            return None
        if kept := last_write(record, OUTPUT):
            return checkpoints.cache.values.shadows.to_json(*await checkpoints.decode([kept[0].value])).decode()
        if not await checkpoints.is_whole(record):
            return None
        if self._graphs.agents[stored.run.agent].is_dynamic:
            spec = (await self._runs.ReadRun(ReadRunRequest(run=ref, with_spec=True))).spec

        async def read(graph: Graph) -> str | None:
            # An entrypoint has no partial output: its channel still holds what the run before returned.
            if isinstance(graph.output_channels, str) and stored.run.state != run_pb2.RUN_STATE_SUCCEEDED:
                return None
            snapshot = await graph.aget_state(address(checkpoints, ROOT, stored.checkpoint_id))
            return checkpoints.cache.values.shadows.to_json(output_of(graph, snapshot.values)).decode()

        return await self._graphs.use("threads.read", saver, stored.run, spec, read)


async def _take_inbox(follower: Follower, cursor: int) -> list[run_pb2.Event]:
    """Give events that this scheduler has just stored, as far as they follow on from the cursor."""
    events, size = list[run_pb2.Event](), 0
    while follower.inbox and size < _RESPONSE_BYTES:
        first, committed, warm = follower.inbox.popleft()
        wanted = cursor + 1 + len(events)
        if first > wanted:
            follower.stale = True
        elif first + len(committed) > wanted:
            events += (taken := await _as_events(committed[wanted - first :], wanted, warm))
            size += sum(event.ByteSize() for event in taken) if follower.inbox else 0
    return events


async def _as_events(stored: Sequence[StoredEvent], first: int, checkpoints: CheckpointReader) -> list[run_pb2.Event]:
    values = checkpoints.cache.values
    unknown = [one.data_ref for one in stored if one.data_ref and one.data_ref not in values.nodes]
    missing = await checkpoints.load(unknown) if unknown else ()
    for sequence, one in enumerate(stored, first):
        one.event.sequence = sequence
        if one.data_ref and one.data_ref not in missing and not one.event.HasField("data_json"):
            with contextlib.suppress(CheckpointNotFound):
                one.event.data_json = values.shadows.to_json((await checkpoints.decode([one.data_ref]))[0]).decode()
    return [one.event for one in stored]


def _state_event(run: run_pb2.Run, sequence: int) -> run_pb2.Event:
    return run_pb2.Event(
        sequence=sequence,
        segment=run.segment,
        attempt=run.attempt,
        kind=run_pb2.EVENT_KIND_STATE,
        state=run.state,
        reason=run.reason,
    )
