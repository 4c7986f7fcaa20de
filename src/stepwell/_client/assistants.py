"""The client's calls about assistants."""

import uuid
from collections.abc import AsyncGenerator, Mapping
from typing import Any

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_enum, to_json
from stepwell._client.results.assistants import Assistant, AssistantGraph
from stepwell.errors import InvalidArgument
from stepwell.v1 import assistant_pb2 as pb

_Object = Mapping[str, Any] | None


class AssistantMethods:
    """Gives the client its methods for assistants."""

    _connection: Connection

    async def create_assistant(
        self,
        agent: str,
        *,
        name: str | None = None,
        description: str | None = None,
        context: _Object = None,
        config: _Object = None,
        metadata: _Object = None,
        user: str | None = None,
        id: str | None = None,
        may_exist: bool = False,
    ) -> Assistant:
        """Store a named configuration of an agent, and return it.

        Args:
            context: What the graph gets in its context and in "configurable", under what a run gives.
            config: LangGraph's "tags", "recursion_limit" and "max_concurrency".
            metadata: What it can be found by. Its runs get this under their own.
            user: Its owner. With none, each of the tenant's users may use it.
            id: A UUID of your choice. If that is taken, this raises AssistantExists.
            may_exist: Return the assistant that has this id, if there is one, and change nothing.
        """
        request = pb.CreateAssistantRequest(
            settings=_change(agent, name, description, context, config, metadata),
            assistant_id=id or str(uuid.uuid4()),
            user_id=user or "",
            may_exist=may_exist or not id,
        )
        call = self._connection.call if request.may_exist else self._connection.call_once
        return decode(Assistant, (await call(request, pb.CreateAssistantResponse)).assistant)

    async def assistant(self, id: str) -> Assistant:
        """Return an assistant's current version. An agent's name gives its system assistant."""
        reply = await self._connection.call(pb.GetAssistantRequest(assistant_id=id), pb.GetAssistantResponse)
        return decode(Assistant, reply.assistant)

    async def assistant_graph(self, id: str) -> AssistantGraph:
        """Return what the graph of an assistant or an agent takes, and its nodes and edges."""
        request = pb.GetAssistantGraphRequest(assistant_id=id)
        return decode(AssistantGraph, await self._connection.call(request, pb.GetAssistantGraphResponse))

    async def assistants(
        self,
        *,
        agent: str | None = None,
        name: str | None = None,
        metadata: _Object = None,
        user: str | None = None,
        order: str = "name",
        descending: bool = False,
    ) -> AsyncGenerator[Assistant, None]:
        """Yield the assistants that match every filter given. `name` is any part of the name, in any case.

        `order` is "name", "id", "agent", "create_time" or "update_time".
        """
        request = _search(agent, name, metadata, user)
        request.order = to_enum("order", pb.AssistantOrder, None if order == "name" else order)
        request.descending = descending
        async for page in self._connection.pages(request, pb.ListAssistantsResponse):
            for assistant in page.assistants:
                yield decode(Assistant, assistant)

    async def count_assistants(
        self, *, agent: str | None = None, name: str | None = None, metadata: _Object = None, user: str | None = None
    ) -> int:
        """Return how many assistants `assistants` would yield."""
        request = _search(agent, name, metadata, user)
        request.count = True
        return (await self._connection.call(request, pb.ListAssistantsResponse)).count

    async def update_assistant(
        self,
        id: str,
        *,
        agent: str | None = None,
        name: str | None = None,
        description: str | None = None,
        context: _Object = None,
        config: _Object = None,
        metadata: _Object = None,
    ) -> Assistant:
        """Make a new version the current one, and return it. The client never repeats this call.

        `metadata` is merged key by key. Each other part that is given is replaced whole.
        """
        change = _change(agent, name, description, context, config, metadata)
        request = pb.UpdateAssistantRequest(assistant_id=id, change=change)
        return decode(Assistant, (await self._connection.call_once(request, pb.UpdateAssistantResponse)).assistant)

    async def assistant_versions(self, id: str, *, metadata: _Object = None) -> AsyncGenerator[Assistant, None]:
        """Yield an assistant's versions whose metadata contains `metadata`, newest first."""
        request = pb.ListAssistantVersionsRequest(assistant_id=id, metadata_json=to_json("metadata", metadata or {}))
        async for page in self._connection.pages(request, pb.ListAssistantVersionsResponse):
            for version in page.versions:
                yield decode(Assistant, version)

    async def set_assistant_version(self, id: str, version: int) -> Assistant:
        """Make one of an assistant's versions the current one, and return it."""
        if not 0 < version < 2**31:
            raise InvalidArgument(f"the version is {version}; versions count from 1")
        request = pb.SetAssistantVersionRequest(assistant_id=id, version=version)
        return decode(Assistant, (await self._connection.call(request, pb.SetAssistantVersionResponse)).assistant)

    async def delete_assistant(self, id: str, *, delete_sessions: bool = False) -> None:
        """Delete an assistant with its versions. Its runs go on. The client never repeats this call.

        With `delete_sessions`, first delete each session whose latest run named it, which cancels that session's runs.
        """
        request = pb.DeleteAssistantRequest(assistant_id=id, delete_sessions=delete_sessions)
        await self._connection.call_once(request, pb.DeleteAssistantResponse)


def _change(
    agent: str | None, name: str | None, description: str | None, context: _Object, config: _Object, metadata: _Object
) -> pb.AssistantChange:
    return pb.AssistantChange(
        agent=agent,
        name=name,
        description=description,
        context_json=None if context is None else to_json("context", context),
        config_json=None if config is None else to_json("config", config),
        metadata_json=to_json("metadata", metadata or {}),
    )


def _search(agent: str | None, name: str | None, metadata: _Object, user: str | None) -> pb.ListAssistantsRequest:
    metadata_json = to_json("metadata", metadata or {})
    return pb.ListAssistantsRequest(agent=agent or "", name=name or "", metadata_json=metadata_json, user_id=user or "")
