"""The routes of threads."""

from collections.abc import Collection
from datetime import UTC
from typing import Any, Literal

import orjson
from starlette.responses import Response

from stepwell._wire.search import metadata_of
from stepwell_scheduler.app import pauses, threads
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.app.threads import Thread
from stepwell_scheduler.http_api.options import selected
from stepwell_scheduler.http_api.request import HttpRequest, reply


class _Change(Options):
    """The body of a change to a thread."""

    metadata: dict[str, Any] = {}


class _Creation(_Change):
    """The body of a request for a new thread."""

    thread_id: str = ""
    if_exists: Literal["raise", "do_nothing"] = "raise"


async def create(request: HttpRequest, options: _Creation) -> Response:
    client = request.client
    may_exist = options.if_exists != "raise"
    return await _reply(
        client, await threads.create_thread(client, options.thread_id, options.metadata, may_exist=may_exist)
    )


async def get(request: HttpRequest, _: Options) -> Response:
    return await _reply(request.client, await threads.get_thread(request.client, request.path["thread"]))


async def patch(request: HttpRequest, options: _Change) -> Response:
    client = request.client
    session = await threads.change_metadata(client, request.path["thread"], options.metadata)
    if "return=minimal" in request.headers.get("prefer", ""):
        return Response(status_code=204)
    return await _reply(client, await Thread.of(client, session))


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
