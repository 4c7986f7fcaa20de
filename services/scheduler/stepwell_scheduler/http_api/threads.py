"""The routes of threads."""

from collections.abc import Collection
from datetime import UTC, timedelta
from typing import Annotated, Any, Literal

import orjson
from pydantic import BeforeValidator, Field
from starlette.responses import Response

from stepwell._wire.names import name_of
from stepwell._wire.search import metadata_of
from stepwell._wire.ttl import Minutes, Strategy, ttl_in_minutes
from stepwell.v1 import session_pb2 as pb
from stepwell_scheduler.app import pauses, threads
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.app.threads import Thread
from stepwell_scheduler.http_api.options import selected
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.supersteps import SuperstepOptions


def _split_at_commas(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class _Ttl(Options):
    """A thread's time to live, in minutes."""

    ttl: Annotated[Minutes, Field(strict=True)]
    strategy: Strategy = "delete"


class _Change(Options):
    """The body of a change to a thread."""

    metadata: dict[str, Any] = {}
    ttl: _Ttl | None = None

    def new_ttl(self) -> pb.Ttl | None:
        return ttl_in_minutes(self.ttl.ttl, self.ttl.strategy) if self.ttl else None


class _Creation(_Change):
    """The body of a request for a new thread."""

    thread_id: str = ""
    if_exists: Literal["raise", "do_nothing"] = "raise"
    supersteps: list[SuperstepOptions] = []


class _Reading(Options):
    """The options of a request for one thread."""

    include: Annotated[list[Literal["ttl"]], BeforeValidator(_split_at_commas)] = []


class _Pruning(Options):
    """The body of a request to prune or delete some threads."""

    thread_ids: Annotated[list[str], Field(max_length=1000)]
    strategy: Strategy = "delete"


async def create(request: HttpRequest, options: _Creation) -> Response:
    thread = await threads.create_thread(
        request.client,
        options.thread_id,
        options.metadata,
        may_exist=options.if_exists != "raise",
        ttl=options.new_ttl(),
        supersteps=[step.as_message() for step in options.supersteps],
    )
    return await _reply(request.client, thread)


async def get(request: HttpRequest, options: _Reading) -> Response:
    thread = await threads.get_thread(request.client, request.path["thread"])
    whole, session = await describe_thread(request.client, thread), thread.session
    if "ttl" in options.include and session.HasField("ttl"):
        whole["ttl"] = {
            "strategy": name_of(pb.TtlStrategy.DESCRIPTOR, session.ttl.strategy).lower(),
            "ttl_minutes": session.ttl.duration.ToTimedelta() / timedelta(minutes=1),
            "expires_at": session.expire_time.ToDatetime(UTC) if session.HasField("expire_time") else None,
        }
    return reply(whole)


async def patch(request: HttpRequest, options: _Change) -> Response:
    client = request.client
    session = await threads.change_metadata(client, request.path["thread"], options.metadata, options.new_ttl())
    if "return=minimal" in request.headers.get("prefer", ""):
        return Response(status_code=204)
    return await _reply(client, await Thread.of(client, session))


async def prune(request: HttpRequest, options: _Pruning) -> Response:
    return reply({"pruned_count": await threads.prune_threads(request.client, options.thread_ids, options.strategy)})


async def storage(request: HttpRequest, _: Options) -> Response:
    found = await threads.measure_thread(request.client, id := request.path["thread"])
    channels = {name: {"versions": one.count, "bytes": one.size_bytes} for name, one in sorted(found.channels.items())}
    return reply(
        {
            "thread_id": id,
            "total_bytes": found.total_bytes,
            "checkpoints": {"count": found.checkpoints.count, "bytes": found.checkpoints.size_bytes},
            "channel_values": {
                "count": sum(one["versions"] for one in channels.values()),
                "bytes": sum(one["bytes"] for one in channels.values()),
                "by_channel": channels,
            },
            "pending_writes": {"count": found.writes.count, "bytes": found.writes.size_bytes},
        }
    )


async def delete(request: HttpRequest, _: Options) -> Response:
    await threads.delete_thread(request.client, request.path["thread"])
    return Response(status_code=204)


async def copy(request: HttpRequest, _: Options) -> Response:
    return await _reply(
        request.client, await threads.copy_thread(request.client, request.path["thread"], request.acknowledged)
    )


def _summarise(thread: Thread) -> dict[str, Any]:
    """Give the fields of a thread that take no further reading."""
    session, run = thread.session, thread.front.run
    return {
        "thread_id": session.id,
        "created_at": session.create_time.ToDatetime(UTC),
        "updated_at": (updated := session.update_time.ToDatetime(UTC)),
        "state_updated_at": updated,
        "config": thread.config,
        "error": {"error": run.error.type, "message": run.error.message} if run.error.type else None,
        "metadata": metadata_of(session),
        "status": thread.status,
    }


async def describe_thread(client: ClientCall, thread: Thread, select: Collection[str] = ()) -> dict[str, Any]:
    whole: dict[str, Any] = _summarise(thread) | {"values": None, "interrupts": {}}
    if (not select or "values" in select) and (values := await thread.values_json(client)):
        whole["values"] = orjson.Fragment(values)
    if not select or "interrupts" in select:
        tasks = {question.interrupt.id: question.task_id for question in thread.front.questions}
        for interrupt in await pauses.interrupts_of(client, thread.front):
            whole["interrupts"].setdefault(tasks.get(interrupt["id"], thread.front.run.id), []).append(interrupt)
    return selected(whole, select)


async def _reply(client: ClientCall, thread: Thread) -> Response:
    return reply(await describe_thread(client, thread))
