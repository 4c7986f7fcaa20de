"""Reading and editing one session."""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import Any

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_duration, to_enum, to_json
from stepwell._client.results.sessions import Checkpoint, GraphState, Session, SessionStorage
from stepwell._wire.ids import check_id
from stepwell.errors import InvalidArgument
from stepwell.v1 import session_pb2


class AsyncSessionHandle:
    """Reads, edits and deletes one session from async code. Get one from `AsyncClient.session`.

    An edit, rollback or fork makes the graph forget the writes after its checkpoint, which `state(checkpoint)` lists as
    `later_writes`. It raises WritesNotAcknowledged until their ids are in `acknowledge`.
    """

    def __init__(self, connection: Connection, id: str) -> None:
        self.id = check_id("the session", id, required=True)
        self._connection = connection

    def __repr__(self) -> str:
        return f"<session {self.id!r}>"

    async def create(
        self,
        attributes: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        ttl: float | None = None,
        strategy: str = "delete",
        agent: str | None = None,
        supersteps: Sequence[Sequence[Mapping[str, Any]]] = (),
    ) -> Session:
        """Create the session, whole or not at all, or raise SessionExists. The client never repeats this call.

        Args:
            attributes: Its first attributes.
            user: Its owner. By default that is the user of its first run.
            ttl: Its time to live in seconds, as for `set_ttl`. By default it is that of `checkpointer.ttl`.
            strategy: What that TTL does.
            agent: The agent whose graph applies the supersteps.
            supersteps: Its first history. Each is a list of updates, and makes one checkpoint. An update is a dict of
                "values", "as_node" and "goto", which lists nodes' names or dicts of "node" and "input".
        """
        request = session_pb2.StartSessionRequest(
            session_id=self.id,
            attributes=_to_attributes(attributes or {}),
            user_id=user or "",
            ttl=None if ttl is None else _to_ttl(ttl, strategy),
            agent=agent or "",
            supersteps=_to_supersteps(supersteps),
        )
        return decode(Session, (await self._connection.call_once(request, session_pb2.StartSessionResponse)).session)

    async def get(self) -> Session:
        """Return the session as it is now."""
        request = session_pb2.GetSessionRequest(session_id=self.id)
        return decode(Session, (await self._connection.call(request, session_pb2.GetSessionResponse)).session)

    async def set_attributes(
        self, attributes: Mapping[str, Any], *, pinned: bool = False, user: str | None = None
    ) -> Session:
        """Set attributes, and create the session if need be. The graph cannot change a pinned one.

        `user` names the owner of a session that has had neither an owner nor a run.
        """
        return await self._change(_to_attributes(attributes, pinned), user)

    async def remove_attributes(self, *names: str) -> Session:
        """Remove attributes, pinned or not."""
        return await self._change({name: session_pb2.Attribute() for name in names})

    async def set_ttl(self, seconds: float | None, strategy: str = "delete") -> Session:
        """Replace the session's time to live, or with None remove it. This creates the session if need be.

        Under "delete" the session is deleted that long from now. Under "keep_latest" it is pruned whenever it has been
        idle that long. Neither happens while a run is queued, running or paused.
        """
        return await self._change({}, ttl=_to_ttl(seconds, strategy))

    async def state(self, checkpoint: str | None = None) -> GraphState:
        """Return the graph's state at a checkpoint, or at the latest."""
        request = session_pb2.GetStateRequest(session_id=self.id, checkpoint_id=checkpoint or "")
        return decode(GraphState, (await self._connection.call(request, session_pb2.GetStateResponse)).state)

    async def history(self) -> AsyncGenerator[Checkpoint, None]:
        """Yield the root graph's checkpoints, newest first."""
        request = session_pb2.ListHistoryRequest(session_id=self.id)
        async for page in self._connection.pages(request, session_pb2.ListHistoryResponse):
            for checkpoint in page.checkpoints:
                yield decode(Checkpoint, checkpoint)

    async def update_state(
        self, values: Any, *, as_node: str | None = None, checkpoint: str | None = None, acknowledge: Iterable[str] = ()
    ) -> GraphState:
        """Apply `values` through the graph's reducers, as a new checkpoint. The client never repeats this call.

        Args:
            values: The update, as a node would return it.
            as_node: The node that the update counts as coming from. By default LangGraph infers it.
            checkpoint: The id of the checkpoint to build on. By default it is the latest.
            acknowledge: The ids of the later writes that the graph may forget.
        """
        request = session_pb2.UpdateStateRequest(
            session_id=self.id,
            values_json=to_json("values", values),
            as_node=as_node or "",
            checkpoint_id=checkpoint or "",
            acknowledged_call_ids=list(acknowledge),
        )
        return decode(GraphState, (await self._connection.call_once(request, session_pb2.UpdateStateResponse)).state)

    async def rollback(self, checkpoint: str, *, acknowledge: Iterable[str] = ()) -> GraphState:
        """Make an earlier checkpoint's state and attributes the current ones. The history stays."""
        request = session_pb2.RollBackSessionRequest(
            session_id=self.id, checkpoint_id=checkpoint, acknowledged_call_ids=list(acknowledge)
        )
        return decode(GraphState, (await self._connection.call(request, session_pb2.RollBackSessionResponse)).state)

    async def fork(
        self, checkpoint: str | None = None, *, session: str | None = None, acknowledge: Iterable[str] = ()
    ) -> "AsyncSessionHandle":
        """Start a new session from this one's history, and return its handle. The client never repeats this call.

        Args:
            checkpoint: The id of the last checkpoint to copy. By default it is the latest.
            session: The new session's id. By default Stepwell picks one.
            acknowledge: The ids of the later writes that the graph may forget.
        """
        request = session_pb2.ForkSessionRequest(
            session_id=self.id,
            checkpoint_id=checkpoint or "",
            new_session_id=session or "",
            acknowledged_call_ids=list(acknowledge),
        )
        reply = await self._connection.call_once(request, session_pb2.ForkSessionResponse)
        return AsyncSessionHandle(self._connection, reply.session.id)

    async def export(self) -> dict[str, Any]:
        """Return the whole session as JSON values: its state, its history, and its runs with their tool calls and
        steps.
        """
        request = session_pb2.ExportSessionRequest(session_id=self.id)
        return await self._connection.download(request, session_pb2.ExportSessionResponse)

    async def storage(self) -> SessionStorage:
        """Return how many bytes the session's checkpoints take, and for what."""
        request = session_pb2.GetSessionStorageRequest(session_id=self.id)
        reply = await self._connection.call(request, session_pb2.GetSessionStorageResponse)
        return decode(SessionStorage, reply.storage)

    async def prune(self) -> int:
        """Drop the checkpoints that the latest state does not need, and return how many. This cannot be undone.

        It raises SessionBusy while a run is queued, running or paused.
        """
        request = session_pb2.PruneSessionRequest(session_id=self.id)
        return (await self._connection.call(request, session_pb2.PruneSessionResponse)).dropped_checkpoints

    async def delete(self) -> None:
        """Cancel the session's runs, and remove it from every service. This cannot be undone."""
        request = session_pb2.DeleteSessionRequest(session_id=self.id)
        await self._connection.call(request, session_pb2.DeleteSessionResponse)

    async def _change(
        self,
        attributes: Mapping[str, session_pb2.Attribute],
        user: str | None = None,
        ttl: session_pb2.Ttl | None = None,
    ) -> Session:
        request = session_pb2.SetAttributesRequest(
            session_id=self.id, attributes=attributes, user_id=user or "", ttl=ttl
        )
        return decode(Session, (await self._connection.call(request, session_pb2.SetAttributesResponse)).session)


def _to_attributes(attributes: Mapping[str, Any], pinned: bool = False) -> dict[str, session_pb2.Attribute]:
    return {
        name: session_pb2.Attribute(value_json=to_json(f"attribute {name!r}", value), pinned=pinned)
        for name, value in attributes.items()
    }


def _to_ttl(seconds: float | None, strategy: str) -> session_pb2.Ttl:
    return session_pb2.Ttl(
        duration=to_duration("ttl", seconds), strategy=to_enum("strategy", session_pb2.TtlStrategy, strategy)
    )


def _to_supersteps(given: object) -> list[session_pb2.Superstep]:
    if not isinstance(given, list | tuple) or not all(isinstance(step, list | tuple) for step in given):
        raise InvalidArgument('supersteps must be lists of updates, such as [[{"values": {...}, "as_node": "model"}]]')
    return [session_pb2.Superstep(updates=map(_to_update, step)) for step in given]


def _to_update(given: object) -> session_pb2.StateUpdate:
    match {"values": None, "as_node": None, "goto": [], **given} if isinstance(given, Mapping) else None:
        case {"values": values, "as_node": str() | None as node, "goto": [*goto], **others} if not others:
            return session_pb2.StateUpdate(
                values_json=to_json("values", values), as_node=node or "", goto=map(_to_destination, goto)
            )
    raise InvalidArgument('supersteps: an update is a dict of "values", a name "as_node" and a list "goto"')


def _to_destination(given: object) -> session_pb2.Destination:
    match given:
        case str():
            return session_pb2.Destination(node=given)
        case {"node": str(node), "input": input}:
            return session_pb2.Destination(node=node, input_json=to_json("goto", input))
    raise InvalidArgument('supersteps: "goto" lists names of nodes, or dicts of "node" and "input"')
