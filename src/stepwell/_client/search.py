"""The client's lists, searches and counts of runs and sessions."""

from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from typing import Any

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_enum, to_json
from stepwell._client.results.runs import Run
from stepwell._client.results.sessions import Session
from stepwell._client.results.versions import AgentVersion
from stepwell.v1 import run_pb2, scheduler_pb2, session_pb2


class SearchMethods:
    """Gives the client its methods that find runs and sessions. Each sees every change that came before it."""

    _connection: Connection

    async def runs(
        self,
        *,
        session: str | None = None,
        state: str | None = None,
        reason: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        tool: str | None = None,
        version: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        ascending: bool = False,
        short_id: str | None = None,
    ) -> AsyncGenerator[Run, None]:
        """Yield the runs that match every filter given, newest first and without their output.

        Args:
            session: Only the runs of this session.
            state: The name of a `RunState`, in any case, such as "paused".
            reason: The name of a `RunReason`, such as "approval".
            user: Only this user's runs.
            agent: Only this agent's runs.
            tool: Only the runs that have called this tool.
            version: Only the runs whose `agent_version` this is.
            since: Only the runs accepted at or after this time. A naive time is local.
            until: Only the runs accepted before this time.
            ascending: Yield the oldest first.
            short_id: Only the runs whose id begins with these 8 characters, as the console shows them.
        """
        request = _run_search(
            session=session, state=state, reason=reason, user=user, agent=agent, tool=tool, since=since, until=until
        )
        request.agent_version, request.ascending, request.short_id = version or "", ascending, short_id or ""
        async for page in self._connection.pages(request, scheduler_pb2.ListRunsResponse):
            for run in page.runs:
                yield decode(Run, run)

    async def count_runs(self, /, **filters: Any) -> int:
        """Return how many runs match the filters, which are those of `runs`."""
        request = _run_search(**filters)
        request.count = True
        return (await self._connection.call(request, scheduler_pb2.ListRunsResponse)).count

    async def versions(self, agent: str | None = None, *, since: datetime | None = None) -> list[AgentVersion]:
        """Return each version that is served, has unfinished runs, or has had recent ones. This is for admins.

        Args:
            agent: Only this agent's versions.
            since: Of the runs that have ended, count those accepted at or after this time. The default is a day ago.
        """
        request = scheduler_pb2.ListVersionsRequest(agent=agent or "")
        if since:
            request.since_time.FromDatetime(since.astimezone())
        response = await self._connection.call(request, scheduler_pb2.ListVersionsResponse)
        return [decode(AgentVersion, version) for version in response.versions]

    async def sessions(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        status: str | None = None,
        tool: str | None = None,
        attributes: Mapping[str, Any] | None = None,
        values: Mapping[str, Any] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        id_prefix: str | None = None,
        order: str | None = None,
        ascending: bool = False,
        extract: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[Session, None]:
        """Yield the sessions that match every filter given, newest first.

        Args:
            user: Only those that this user owns.
            agent: Only those whose latest run was of this agent.
            status: The name of a `SessionStatus`, in any case, such as "interrupted".
            tool: Only those in which a run has called this tool.
            attributes: Only those whose attributes contain these. A dict or a list contains its parts, at any depth.
            values: Only those whose latest state contains these.
            since: Only those created at or after this time. A naive time is local.
            until: Only those created before this time.
            id_prefix: Only those whose id begins with this.
            order: Sort by "update_time", "id" or "status", and not by the time of creation.
            ascending: Yield the lowest first.
            extract: Paths by name, such as "values.messages[-1].content" or "attributes.topic", for `extracted`.
        """
        request = _session_search(
            user=user,
            agent=agent,
            status=status,
            tool=tool,
            attributes=attributes,
            values=values,
            since=since,
            until=until,
            id_prefix=id_prefix,
        )
        request.order, request.ascending = to_enum("order", session_pb2.SessionOrder, order or None), ascending
        request.extract.update(extract or {})
        async for page in self._connection.pages(request, session_pb2.ListSessionsResponse):
            for session in page.sessions:
                yield decode(Session, session)

    async def count_sessions(self, /, **filters: Any) -> int:
        """Return how many sessions match the filters, which are those of `sessions`."""
        request = _session_search(**filters)
        request.count = True
        return (await self._connection.call(request, session_pb2.ListSessionsResponse)).count


def _run_search(
    *,
    session: str | None = None,
    state: str | None = None,
    reason: str | None = None,
    version: str | None = None,
    short_id: str | None = None,
    **shared: Any,
) -> scheduler_pb2.ListRunsRequest:
    return scheduler_pb2.ListRunsRequest(
        session_id=session or "",
        agent_version=version or "",
        short_id=short_id or "",
        state=to_enum("state", run_pb2.RunState, state or None),
        reason=to_enum("reason", run_pb2.RunReason, reason or None),
        **_shared_fields(**shared),
    )


def _session_search(
    *,
    status: str | None = None,
    attributes: Mapping[str, Any] | None = None,
    values: Mapping[str, Any] | None = None,
    id_prefix: str | None = None,
    **shared: Any,
) -> session_pb2.ListSessionsRequest:
    return session_pb2.ListSessionsRequest(
        id_prefix=id_prefix or "",
        status=to_enum("status", session_pb2.SessionStatus, status or None),
        attributes_json="" if attributes is None else to_json("attributes", attributes),
        values_json="" if values is None else to_json("values", values),
        **_shared_fields(**shared),
    )


def _shared_fields(
    *,
    user: str | None = None,
    agent: str | None = None,
    tool: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> dict[str, Any]:
    times = {"since_time": since, "until_time": until}
    return {"user_id": user, "agent": agent, "tool": tool} | {
        name: time.astimezone() for name, time in times.items() if time
    }
