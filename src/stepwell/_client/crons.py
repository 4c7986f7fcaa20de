"""The client's calls about crons."""

import uuid
from collections.abc import AsyncGenerator, Mapping
from datetime import UTC, datetime
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask

from stepwell._client.connection import Connection
from stepwell._client.decoding import decode
from stepwell._client.encoding import to_enum, to_json
from stepwell._client.results.crons import Cron
from stepwell.errors import InvalidArgument
from stepwell.v1 import cron_pb2, scheduler_pb2

_JSON = ("input", "context", "config", "metadata")
_FIELDS = {name: name for name in ("schedule", "timezone", "end_time", "enabled", "if_busy", "keep_sessions")}
_FIELDS |= {"user": "user_id", "webhook": "webhook_url"} | {name: f"{name}_json" for name in _JSON}
"""The field that holds each argument which can be changed."""


class CronMethods:
    """Gives the client its methods for crons."""

    _connection: Connection

    async def create_cron(
        self,
        agent: str | None,
        schedule: str,
        input: Any = None,
        *,
        assistant: str | None = None,
        session: str | None = None,
        user: str | None = None,
        timezone: str | None = None,
        end_time: datetime | None = None,
        enabled: bool = True,
        if_busy: str | None = None,
        keep_sessions: bool = False,
        metadata: Mapping[str, Any] | None = None,
        context: Any = None,
        config: Mapping[str, Any] | None = None,
        webhook: str | None = None,
        request_id: str | None = None,
    ) -> Cron:
        """Run an agent on a schedule, with this client's rights. The arguments not listed here are as in `submit`.

        Args:
            schedule: Minute, hour, day of the month, month and day of the week, such as "30 9 * * MON-FRI".
            assistant: An assistant's id, with None as the agent.
            session: The conversation that each run continues, which must exist. With None, each run has a new one.
            timezone: An IANA name, such as "Europe/Paris". The default is UTC.
            end_time: No tick is later than this. A naive time is local.
            enabled: Whether it ticks.
            if_busy: With None, a tick is skipped while the cron's last run is unfinished.
            keep_sessions: With no `session`, keep each run's. Otherwise it is deleted `retention.events` after the run.
            metadata: Values to find the cron by, which are also each run's metadata.
        """
        if session == "":
            raise InvalidArgument("the session's id is empty; name one, or leave it out to give each run its own")
        cron = _as_message(
            schedule=schedule,
            input=input,
            user=user,
            timezone=timezone,
            end_time=end_time,
            enabled=enabled,
            if_busy=if_busy,
            keep_sessions=keep_sessions,
            metadata=metadata,
            context=context,
            config=config,
            webhook=webhook,
        )
        cron.agent, cron.assistant_id, cron.session_id = agent or "", assistant or "", session or ""
        request = cron_pb2.CreateCronRequest(cron=cron, request_id=request_id or str(uuid.uuid4()))
        return decode(Cron, (await self._connection.call(request, cron_pb2.CreateCronResponse)).cron)

    async def cron(self, id: str) -> Cron:
        """Return the cron with this id."""
        request = cron_pb2.GetCronRequest(cron_id=id)
        return decode(Cron, (await self._connection.call(request, cron_pb2.GetCronResponse)).cron)

    async def crons(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        user: str | None = None,
        enabled: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[Cron, None]:
        """Yield the crons that match every filter given, newest first. `agent` may also be an assistant's id."""
        request = _search(agent=agent, session=session, user=user, enabled=enabled, metadata=metadata)
        async for page in self._connection.pages(request, cron_pb2.ListCronsResponse):
            for cron in page.crons:
                yield decode(Cron, cron)

    async def count_crons(self, /, **filters: Any) -> int:
        """Return how many crons match the filters, which are those of `crons`."""
        request = _search(**filters)
        request.count = True
        return (await self._connection.call(request, cron_pb2.ListCronsResponse)).count

    async def update_cron(self, id: str, /, **changes: Any) -> Cron:
        """Change a cron, and return it. A change of its run makes this client its creator.

        It takes the arguments of `create_cron`, but for the agent, the assistant and the session. None clears one, and
        `metadata` is merged key by key.
        """
        cron = _as_message(**changes)
        mask = FieldMask(paths=[_FIELDS[name] for name in changes])
        request = cron_pb2.UpdateCronRequest(cron_id=id, cron=cron, update_mask=mask)
        return decode(Cron, (await self._connection.call(request, cron_pb2.UpdateCronResponse)).cron)

    async def delete_cron(self, id: str) -> None:
        """Delete a cron. The runs that it has started go on. The client never repeats this call."""
        await self._connection.call_once(cron_pb2.DeleteCronRequest(cron_id=id), cron_pb2.DeleteCronResponse)


def _as_message(**arguments: Any) -> cron_pb2.Cron:
    if unknown := arguments.keys() - _FIELDS.keys():
        raise InvalidArgument(f"a cron's {min(unknown)} cannot be changed; these can: {', '.join(_FIELDS)}")
    given = {name: value for name, value in arguments.items() if value is not None}
    given |= {name: to_json(name, given[name]) for name in _JSON if name in given}
    given["if_busy"] = to_enum("if_busy", scheduler_pb2.IfBusy, given.get("if_busy"))
    if "end_time" in given:
        given["end_time"] = given["end_time"].astimezone(UTC)
    return cron_pb2.Cron(**{_FIELDS[name]: value for name, value in given.items()})


def _search(
    *,
    agent: str | None = None,
    session: str | None = None,
    user: str | None = None,
    enabled: bool | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> cron_pb2.ListCronsRequest:
    return cron_pb2.ListCronsRequest(
        agent=agent or "",
        session_id=session or "",
        user_id=user or "",
        enabled=enabled,
        metadata_json="" if metadata is None else to_json("metadata", metadata),
    )
