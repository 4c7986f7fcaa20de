"""Works out a new session's first checkpoints in memory, so that it can be stored whole or not at all."""

import contextlib
from collections.abc import Iterator
from typing import Any

from langgraph.graph import END
from langgraph.types import Command, Send, StateUpdate

from stepwell._auth.principal import Principal
from stepwell._wire import user_json
from stepwell.errors import InputTooLarge, InvalidArgument
from stepwell.v1 import session_pb2 as pb
from stepwell.v1.checkpoint_pb2 import CreateSessionRequest, SessionRef, StoredCheckpoint
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.app.end_users.messages import check_no_forgery
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.history import check_keys, refusals_of_graph
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.engine.tenant_saver import TenantSaver
from stepwell_scheduler.engine.users import identity_of
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.committer import CommitTimer
from stepwell_scheduler.storage.session_cache import SessionCache

_MAX_UPDATES = 1000
# One script stores them all, and Redis serves nobody else meanwhile.
_MAX_BYTES = 16 * 2**20


class _DraftSaver(TenantSaver):
    """Keeps one session that does not exist yet in memory. Every thread id means that session."""

    def __init__(self, session: SessionRef, peers: Peers, timer: CommitTimer) -> None:
        super().__init__(session.tenant, peers, timer)
        self.draft = CheckpointReader(session, peers, timer.bridge, SessionCache(whole=True))
        self._record_bytes = 0

    async def checkpoints_of(self, thread_id: str) -> CheckpointReader:
        return self.draft

    async def save(self, session_id: str, part: StoredCheckpoint, source: str | None) -> None:
        cache = self.draft.cache
        if source is not None:
            part.attributes, cache.latest[part.namespace] = self.attributes, part.id
        cache.records.setdefault((part.namespace, part.id), StoredCheckpoint()).MergeFrom(part)
        self._record_bytes += part.ByteSize()
        if self._record_bytes + cache.values.size - cache.values.shadows.size > _MAX_BYTES:
            raise InputTooLarge(
                f"supersteps: their checkpoints are over the limit of {_MAX_BYTES // 2**20} MiB; "
                "send fewer, and the rest as edits of the state"
            )


class FirstCheckpoints:
    """Applies one request's supersteps through its agent's graph, as far as the caller may edit a state."""

    def __init__(self, caller: Principal, graphs: Graphs, peers: Peers, timer: CommitTimer) -> None:
        self._caller = caller
        self._graphs = graphs
        self._guard = EndUserGuard(caller, graphs, peers)
        self._peers = peers
        self._timer = timer

    async def add(self, request: pb.StartSessionRequest, to: CreateSessionRequest) -> None:
        if (count := sum(len(step.updates) for step in request.supersteps)) > _MAX_UPDATES:
            raise InvalidArgument(f"supersteps has {count:,} updates; the limit is {_MAX_UPDATES:,}")
        steps: list[list[StateUpdate]] = []
        for number, step in enumerate(request.supersteps):
            with _naming(number):
                if not step.updates:
                    raise InvalidArgument("it has no updates; leave it out")
                steps.append([await self._screen(request.agent, update) for update in step.updates])
        saver = _DraftSaver(to.session, self._peers, self._timer)
        saver.attributes = attributes.encode(saver.draft, to.attributes)

        async def apply(graph: Graph) -> None:
            config = address(saver.draft) | {"metadata": {"graph_id": request.agent}}
            for number, updates in enumerate(steps):
                with _naming(number), refusals_of_graph(self._guard.grants):
                    for update in updates:
                        _check_names(graph, update.values)
                    await graph.abulk_update_state(config, [updates])
            # A state that its schema refuses is stored all the same, and would fail every later run.
            with _naming(len(steps) - 1), refusals_of_graph(self._guard.grants):
                await graph.aget_state(config)

        run = Run(agent=request.agent, session_id=request.session_id, user_id=request.user_id)
        spec = RunSpec(submitter=identity_of(self._caller) if self._caller.user else None)
        with refusals_of_graph(self._guard.grants):
            await self._graphs.use("threads.update", saver, run, spec, apply)
        to.agent = request.agent
        to.checkpoints.extend(saver.draft.cache.records.values())
        for ref, node in saver.draft.cache.values.nodes.items():
            to.blobs.add(ref=ref, node=node)

    async def _screen(self, agent: str, update: pb.StateUpdate) -> StateUpdate:
        """An end user's messages are checked against an empty conversation, in which none but its own can pass."""
        grants = self._guard.grants
        if update.as_node not in ("", END):
            grants.require("choose_nodes", "edit the state as a node")
        if update.goto:
            grants.require("choose_nodes", "choose the next node")
        values = await self._guard.screen_update(agent, "", user_json.parse("values", update.values_json or "null"))
        goto: list[str | Send] = [
            Send(to.node, user_json.parse("goto", to.input_json)) if to.HasField("input_json") else to.node
            for to in update.goto
        ]
        if not grants.allows("write_state"):
            check_no_forgery([to.arg for to in goto if isinstance(to, Send)])
        given: Any = Command(update=values, goto=goto) if goto else values
        return StateUpdate(given, update.as_node or None)


def _check_names(graph: Graph, values: Any) -> None:
    """LangGraph would pass over a misspelt node without a word."""
    if isinstance(values, Command) and isinstance(values.goto, list):
        if unknown := {to.node if isinstance(to, Send) else to for to in values.goto} - {*graph.nodes, END}:
            raise InvalidArgument(f"the graph has no node {min(unknown)!r:.80} to go to")
        values = values.update
    check_keys(graph, values)


@contextlib.contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except InputTooLarge:
        raise
    except InvalidArgument as error:
        raise InvalidArgument(f"supersteps[{number}]: {error}") from None
