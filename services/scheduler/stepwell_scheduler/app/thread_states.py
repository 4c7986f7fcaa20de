"""Reads and edits a thread's state through its graph, with the tasks and interrupts that LangGraph's clients expect."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.types import StateSnapshot

from stepwell._wire.search import metadata_of
from stepwell.errors import CheckpointNotFound, StepwellError, WrongRunState
from stepwell.v1.run_pb2 import RUN_STATE_PAUSED
from stepwell.v1.scheduler_pb2 import CancelRunRequest
from stepwell.v1.session_pb2 import GraphState, UpdateStateRequest
from stepwell_scheduler.app import pauses
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.end_users.view import PUBLIC_METADATA, View
from stepwell_scheduler.app.history import SessionHistory, check_not_pruned
from stepwell_scheduler.app.threads import Thread
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.engine.upgrades import subgraph_at
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.outlines import filled
from stepwell_scheduler.storage.records import ROOT

T = TypeVar("T")

_CACHE_BYTES = 32 * 2**20


class ThreadState(NamedTuple):
    """What it takes to read a thread's states for one caller."""

    graph: Graph
    config: RunnableConfig
    """It names the checkpoint that was asked for."""
    view: View
    head_id: str
    interrupts: list[dict[str, Any]]
    """Those that a resume can answer: Stepwell's own too, and none that an edit has dropped."""
    to_json: Callable[[Any], bytes]

    async def snapshot(self, *, subgraphs: bool) -> StateSnapshot:
        where = self.config["configurable"]
        try:
            return await self.graph.aget_state(self.config, subgraphs=subgraphs)
        except Exception as error:
            if isinstance(error, StepwellError) or where.get("checkpoint_id") or where.get("checkpoint_ns"):
                raise
        # The latest state includes an unfinished step's writes. A reducer that has failed the run fails on them again.
        head: RunnableConfig = {**self.config, "configurable": where | {"checkpoint_id": self.head_id}}
        return await self.graph.aget_state(head, subgraphs=subgraphs)

    def history(self, metadata: dict[str, Any], before_id: str | None, limit: int) -> AsyncIterator[StateSnapshot]:
        before: RunnableConfig | None = {"configurable": {"checkpoint_id": before_id}} if before_id else None
        return self.graph.aget_state_history(self.config, filter=metadata, before=before, limit=limit)


class StreamedStates:
    """Reads the states that a run's events refer to, as one caller may see them."""

    def __init__(self, client: ClientCall, session_id: str, view: View) -> None:
        self._client = client
        self._session_id = session_id
        self._view = view
        self._checkpoints: CheckpointReader | None = None

    async def json(self, ref: bytes, select: Callable[[Any], Any]) -> bytes | None:
        """Give the selected part of a state, or None once retention or a rollback has dropped it."""
        checkpoints = await self._reader()
        with contextlib.suppress(CheckpointNotFound):
            (state,) = await checkpoints.decode([ref])
            return self._view.values(select(state), checkpoints.cache.values.shadows.to_json)
        return None

    async def part(self, outline: dict[str, Any], holes: Sequence[tuple[Sequence[str | int], str]]) -> bytes | None:
        """Give an item of a mode with its holes filled, or None likewise. The view has filtered all but its states."""
        checkpoints = await self._reader()
        try:
            values = await checkpoints.decode([bytes.fromhex(ref) for _, ref in holes])
        except CheckpointNotFound:
            return None
        to_json = checkpoints.cache.values.shadows.to_json
        for (path, _), value in zip(holes, values, strict=True):
            if path[0] == "values":
                value = orjson.Fragment(self._view.values(value, to_json))
            elif path[0] == "result" and not self._view.is_whole:
                value = self._view.update(value) or {}
            outline = filled(outline, path, value)
        return to_json(outline)

    async def _reader(self) -> CheckpointReader:
        if self._checkpoints is None or self._checkpoints.cache.size > _CACHE_BYTES:
            self._checkpoints = await self._client.checkpoints(self._session_id)
        return self._checkpoints


async def read_states(
    client: ClientCall,
    session_id: str,
    namespace: str,
    checkpoint_id: str | None,
    work: Callable[[ThreadState], Awaitable[T]],
) -> T | None:
    """Do the work on the graph loop, or give None if the thread has no checkpoint yet."""
    session = await client.session(session_id)
    history = SessionHistory(client.caller, session, client.api.peers, client.api.graphs)
    if namespace != ROOT:
        client.guard.grants.require("read_state", "read a subgraph's state")
    checkpoints = await history.checkpoints()
    checkpoints.scans_only_whole = True
    if checkpoint_id:
        if (record := await checkpoints.get(namespace, checkpoint_id)) is None:
            raise CheckpointNotFound(f"thread {session.id!r} has no checkpoint {checkpoint_id!r:.80}")
        await check_not_pruned(checkpoints, record)
    if (head := await checkpoints.get(ROOT)) is None:
        return None
    await client.api.router.require_local(session.agent)
    interrupts = await pauses.interrupts_of(client, (await Thread.of(client, session)).front)

    async def read(graph: Graph, view: View) -> T:
        if subgraph_at(graph, namespace) is None:
            raise CheckpointNotFound(f"the graph has no subgraph at {namespace!r:.200} that LangGraph can see")
        config, to_json = address(checkpoints, namespace, checkpoint_id), checkpoints.cache.values.shadows.to_json
        return await work(ThreadState(graph, config, view, head.id, interrupts, to_json))

    return await history.with_view(read)


def check_history_filter(client: ClientCall, metadata: Mapping[str, Any]) -> None:
    """A filter would reveal, by what it matches, metadata that the caller may not read."""
    if metadata.keys() - PUBLIC_METADATA:
        client.guard.grants.require("read_state", "search a history by a run's config")


async def edit_state(client: ClientCall, request: UpdateStateRequest) -> GraphState:
    """A thread that has had no run is edited by the graph that its metadata names."""
    session = await client.session(request.session_id)
    agent = "" if session.agent else str(metadata_of(session).get("graph_id") or "")
    if agent:
        await client.api.router.require_local(agent)
    before = (await Thread.of(client, session)).front.run
    made = await client.ask(client.api.sessions.update_state, request, first_agent=agent, guards_undeclared=True)
    if before.state == RUN_STATE_PAUSED and not made.next_nodes:
        # The edit has ended the graph, so no resume will come to end the run.
        with contextlib.suppress(WrongRunState):
            await client.ask(client.api.runs.cancel, CancelRunRequest(run_id=before.id))
    return made
