"""Reading and editing one session."""

import json
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_json
from stepwell._client.results.sessions import Checkpoint, GraphState, Session
from stepwell._wire.ids import check_id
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
        return await self._change(
            {
                name: session_pb2.Attribute(value_json=to_json(f"attribute {name!r}", value), pinned=pinned)
                for name, value in attributes.items()
            },
            user,
        )

    async def remove_attributes(self, *names: str) -> Session:
        """Remove attributes, pinned or not."""
        return await self._change({name: session_pb2.Attribute() for name in names})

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

        async def download() -> list[str]:
            return [piece.json async for piece in self._connection.stream(request, session_pb2.ExportSessionResponse)]

        document: dict[str, Any] = json.loads("".join(await self._connection.repeat(download)))
        return document

    async def delete(self) -> None:
        """Cancel the session's runs, and remove it from every service. This cannot be undone."""
        request = session_pb2.DeleteSessionRequest(session_id=self.id)
        await self._connection.call(request, session_pb2.DeleteSessionResponse)

    async def _change(self, attributes: Mapping[str, session_pb2.Attribute], user: str | None = None) -> Session:
        request = session_pb2.SetAttributesRequest(session_id=self.id, attributes=attributes, user_id=user or "")
        return decode(Session, (await self._connection.call(request, session_pb2.SetAttributesResponse)).session)
