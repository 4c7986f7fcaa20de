"""Reads and rewrites the checkpoints of one session, for one client's call."""

import contextlib
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator
from datetime import datetime
from typing import Any, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp
from langgraph.types import StateSnapshot
from langgraph_sdk.runtime import AccessContext

from stepwell._auth.principal import Principal
from stepwell._auth.redaction import public_message
from stepwell._config.end_users import EndUserSettings
from stepwell._wire import user_json
from stepwell._wire.assistants import assistant_id_of
from stepwell.errors import (
    CheckpointNotFound,
    InvalidArgument,
    SessionBusy,
    SessionChanged,
    StepwellError,
)
from stepwell.v1 import run_pb2
from stepwell.v1 import session_pb2 as pb
from stepwell.v1.checkpoint_pb2 import (
    CreateSessionRequest,
    ReadSessionRequest,
    SessionRef,
    StoredCheckpoint,
    StoredWrite,
)
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef, RunSpec
from stepwell.v1.tool_pb2 import ToolCall
from stepwell_scheduler.app.end_users.guard import EndUserGuard
from stepwell_scheduler.app.end_users.keys import readable_keys
from stepwell_scheduler.app.end_users.view import View
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.rewind import Rewind
from stepwell_scheduler.concurrency.blocking import wait
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.engine.users import identity_of
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.storage import attributes, history
from stepwell_scheduler.storage.checkpoints import CheckpointReader, CheckpointWriter
from stepwell_scheduler.storage.import_marks import check_whole
from stepwell_scheduler.storage.records import ROOT, read_header

T = TypeVar("T")


def describe(record: StoredCheckpoint) -> pb.Checkpoint:
    header = read_header(record)
    created = Timestamp()
    created.FromDatetime(datetime.fromisoformat(header.checkpoint["ts"]))
    return pb.Checkpoint(
        id=record.id,
        parent_id=record.parent_id,
        run_id=record.run_id,
        create_time=created,
        step=header.metadata["step"],
        source=header.metadata["source"],
    )


def check_keys(graph: Graph, values: Any) -> None:
    """LangGraph would drop an update's misspelt key without a word."""
    keys = graph.stream_channels_asis
    if isinstance(values, dict) and not isinstance(keys, str) and (unknown := values.keys() - keys):
        raise InvalidArgument(f"the state has no key {min(unknown)!r:.80}; its keys are: {', '.join(keys)}")


async def check_not_pruned(checkpoints: CheckpointReader, record: StoredCheckpoint) -> None:
    if not await checkpoints.is_whole(record):
        raise CheckpointNotFound(f"checkpoint {record.id} was pruned, and only its writes are kept; name a later one")


@contextlib.contextmanager
def refusals_of_graph(grants: EndUserSettings) -> Iterator[None]:
    """Take what a graph raises as it applies an update for the update's fault."""
    try:
        yield
    except StepwellError:
        raise
    except Exception as error:
        cause = error if grants.read_errors else public_message(type(error).__name__)
        raise InvalidArgument(f"the graph refused the update: {type(error).__name__}: {cause}") from None


class SessionHistory:
    """Reads, edits, rolls back and forks one session, as one caller may.

    With `guards_undeclared`, going back past a tool with no declared effect needs no acknowledgement.
    """

    def __init__(
        self, caller: Principal, session: pb.Session, peers: Peers, graphs: Graphs, guards_undeclared: bool = False
    ) -> None:
        check_whole(session.id, session.attributes)
        self._policies = graphs.settings.tools if guards_undeclared else None
        self.session = session
        self.ref = SessionRef(tenant=caller.tenant, session_id=session.id)
        self.guard = EndUserGuard(caller, graphs, peers)
        self._caller = caller
        self._peers = peers
        self._graphs = graphs
        self._saver = graphs.saver(caller.tenant)
        self._attributes_give_access = graphs.settings.auth.path is not None
        """Going back must then not bring back those who had access earlier."""

    async def checkpoints(self) -> CheckpointReader:
        return await self._saver.checkpoints_of(self.session.id)

    async def state(self, checkpoint_id: str = "") -> pb.GraphState:
        checkpoints = await self.checkpoints()
        if not checkpoint_id and await checkpoints.get(ROOT) is None:
            return pb.GraphState(values_json="{}")
        record = await self._find(checkpoint_id)

        async def read(graph: Graph, view: View) -> tuple[StateSnapshot, View]:
            return await graph.aget_state(address(checkpoints, ROOT, record.id)), view

        snapshot, view = await self.with_view(read)
        writes = await Rewind(checkpoints, record, self._peers).later_writes()
        if not view.grants.read_traces:
            writes = [ToolCall(id=call.id, run_id=call.run_id, tool=call.tool) for call in writes]
        return pb.GraphState(
            checkpoint=describe(record),
            values_json=view.values(snapshot.values, checkpoints.cache.values.shadows.to_json).decode(),
            next_nodes=snapshot.next,
            later_writes=writes,
        )

    async def update(self, request: pb.UpdateStateRequest) -> pb.GraphState:
        values: Any = user_json.parse("the update", request.values_json)
        if not self.session.agent:
            raise CheckpointNotFound(f"session {self.session.id!r} has had no run, so it has no state to edit")
        base = (await self._find(request.checkpoint_id)).id if request.checkpoint_id else ""
        values = await self.guard.screen_update(self.session.agent, self.session.id, values, base)
        checkpoints = await self._open(self.session.id, await self._paused_run())
        await self._check_latest(request.latest_checkpoint_id)
        if request.checkpoint_id or await checkpoints.get(ROOT):
            self._saver.writes = await self.check_rewind(request.checkpoint_id, request.acknowledged_call_ids)
        else:
            checkpoints.set_agent(self.session.agent, self.session.assistant_id)
        self._saver.attributes = attributes.encode(checkpoints, self.session.attributes)
        config = address(checkpoints, ROOT, request.checkpoint_id)

        async def edit(graph: Graph) -> None:
            check_keys(graph, values)
            await graph.aupdate_state(config, values, as_node=request.as_node or None)

        with refusals_of_graph(self.guard.grants):
            await self.with_graph(edit, "threads.update")
        return await self.state()

    async def roll_back(self, request: pb.RollBackSessionRequest, keep_attributes: bool) -> pb.GraphState:
        if not request.checkpoint_id:
            raise InvalidArgument("name the checkpoint to roll back to, as the session's history lists it")
        await self._check_own_conversation()
        checkpoints = await self._open(self.session.id, "")
        await self._check_latest(request.latest_checkpoint_id)
        record = await self._find(request.checkpoint_id)
        writes = await self.check_rewind(record.id, request.acknowledged_call_ids)
        restored = dict.fromkeys(self.session.attributes, pb.Attribute()) | await attributes.as_of(checkpoints, record)
        kept = {name for name, one in self.session.attributes.items() if one.pinned}
        keep_attributes = keep_attributes or self._attributes_give_access
        checkpoints.set_attributes({} if keep_attributes else {name: restored[name] for name in restored.keys() - kept})
        await history.roll_back(checkpoints, record, writes)
        return await self.state()

    async def fork(self, request: pb.ForkSessionRequest, new_id: str) -> None:
        await self._check_own_conversation()
        source, record = await self.checkpoints(), await self._find(request.checkpoint_id)
        rewind = await self._rewind(record.id, request.acknowledged_call_ids)
        writes = await rewind.check(request.acknowledged_call_ids, self._policies) + await rewind.copied_writes()
        goes_back = request.checkpoint_id and not self._attributes_give_access
        copied = {**(await attributes.as_of(source, record) if goes_back else self.session.attributes)}
        copied |= attributes.check_changes(copied, request.attributes, may_pin=not self._caller.end_user)
        new = SessionRef(tenant=self.ref.tenant, session_id=new_id)
        owner = self._caller.end_user or self.session.user_id
        create = CreateSessionRequest(session=new, user_id=owner, token=uuid.uuid4().hex[:16])
        await self._peers.checkpoints.CreateSession(create)
        target = await self._open(new_id, "", owner)
        target.set_agent(self.session.agent, self._assistant_of_copy(copied))
        target.set_attributes(copied)
        try:
            await history.fork(source, record, target, writes)
        except CheckpointNotFound:
            # A pruning has overtaken the copy, which would keep its id from the next try.
            await self._saver.adelete_thread(new_id)
            raise
        await wait(target.committer.flush())

    def _assistant_of_copy(self, copied: Collection[str]) -> str:
        """A copy has had no run, so its attribute `assistant_id` would show in place of a plain agent's assistant."""
        is_overruled = "assistant_id" in copied and (self.session.last_run_id or self.session.active_run_id)
        return assistant_id_of(self.session) if is_overruled else self.session.assistant_id

    async def check_rewind(self, checkpoint_id: str, acknowledged: Collection[str]) -> list[StoredWrite]:
        """Refuse to go back past a write that is not acknowledged, and give what the new checkpoint must hold."""
        return await (await self._rewind(checkpoint_id, acknowledged)).check(acknowledged, self._policies)

    async def _rewind(self, checkpoint_id: str, acknowledged: Collection[str]) -> Rewind:
        target, grants = await self._find(checkpoint_id), self.guard.grants
        if acknowledged:
            grants.require("repeat_writes", "acknowledge a write, which the graph could then repeat")
        if read_header(target).metadata.get("graph_id", self.session.agent) != self.session.agent:
            grants.require("switch_agents", "go back to another agent's checkpoint")
        return Rewind(await self.checkpoints(), target, self._peers)

    async def _check_latest(self, expected: str) -> None:
        """Call this under the session's lease, so that no other write can come between it and the caller's."""
        if expected and (await self._find("")).id != expected:
            raise SessionChanged(f"session {self.session.id!r} has changed since it was read, so nothing was done")

    async def _check_own_conversation(self) -> None:
        if self.session.agent:
            await self.guard.check_session(self.session.id, self.session.agent)

    async def _open(self, session_id: str, only_run_id: str, owner: str = "") -> CheckpointWriter:
        """Another user may have taken the id since it was read. From here on, that would end the lease."""
        opened = await self._saver.open(session_id, only_run_id)
        same_owner = SessionRef(
            tenant=self.ref.tenant, session_id=session_id, only_user_id=owner or self.session.user_id
        )
        await self._peers.checkpoints.ReadSession(ReadSessionRequest(session=same_owner))
        # So that a new checkpoint's id sorts after this one's.
        await opened.get(ROOT)
        return opened

    async def _find(self, checkpoint_id: str) -> StoredCheckpoint:
        checkpoints = await self.checkpoints()
        if (record := await checkpoints.get(ROOT, checkpoint_id.strip().lower())) is None:
            which = f"checkpoint {checkpoint_id!r:.80}; its history lists them" if checkpoint_id else "checkpoint yet"
            raise CheckpointNotFound(f"session {self.session.id!r} has no {which}")
        if checkpoint_id:
            await check_not_pruned(checkpoints, record)
        return record

    async def _paused_run(self) -> str:
        if run_id := self.session.active_run_id:
            stored = (
                await self._peers.runs.ReadRun(ReadRunRequest(run=RunRef(tenant=self.ref.tenant, run_id=run_id)))
            ).run
            if stored.run.state != run_pb2.RUN_STATE_PAUSED:
                raise SessionBusy(f"run {run_id} is under way in session {self.session.id!r}; wait for it, or pause it")
        return run_id

    async def with_view(self, work: Callable[[Graph, View], Awaitable[T]]) -> T:
        """Gives the work the session's graph, and what the caller may see of it."""
        grants, hidden = self.guard.grants, await self.guard.hides_session(self.session.id)
        return await self.with_graph(lambda graph: work(graph, View(grants, readable_keys(graph), hidden)))

    async def with_graph(self, work: Callable[[Graph], Awaitable[T]], access: AccessContext = "threads.read") -> T:
        """A factory gets the last run's config. Its user is the caller or, for a tenant's own key, that run's."""
        session, spec = self.session, RunSpec()
        if session.last_run_id and self._graphs.agents[session.agent].is_dynamic:
            last = RunRef(tenant=self.ref.tenant, run_id=session.last_run_id)
            spec = (await self._peers.runs.ReadRun(ReadRunRequest(run=last, with_spec=True))).spec
        if self._caller.user:
            spec.submitter.CopyFrom(identity_of(self._caller))
        run = run_pb2.Run(agent=session.agent, session_id=session.id, user_id=session.user_id)
        return await self._graphs.use(access, self._saver, run, spec, work)
