"""Threads. A thread is a session, and its metadata is the session's attributes."""

import contextlib
import json
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC
from typing import Any, Literal

import orjson
from starlette.responses import Response

from stepwell.errors import CheckpointNotFound, RunNotFound, SessionExists, SessionNotFound, UnknownAgent
from stepwell.v1 import run_pb2
from stepwell.v1 import session_pb2 as pb
from stepwell.v1.run_state_pb2 import StoredRun
from stepwell_scheduler.app import pauses
from stepwell_scheduler.app.segments import labels_of
from stepwell_scheduler.http_api.options import Options, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply

AGENT_KEYS = ("graph_id", "assistant_id")
_STATUSES = {
    run_pb2.RUN_STATE_QUEUED: "busy",
    run_pb2.RUN_STATE_RUNNING: "busy",
    run_pb2.RUN_STATE_PAUSED: "interrupted",
    run_pb2.RUN_STATE_FAILED: "error",
}


class _Change(Options):
    metadata: dict[str, Any] = {}


class _Creation(_Change):
    thread_id: str = ""
    if_exists: Literal["raise", "do_nothing"] = "raise"


@dataclass(frozen=True, slots=True)
class Thread:
    session: pb.Session
    front: StoredRun
    """Its active run, or else its last."""
    config: dict[str, Any] = field(default_factory=dict)
    """What that run's request gave as its config. `configurable` is left empty, since it may hold keys."""

    @classmethod
    async def of(cls, visit: HttpRequest, session: pb.Session) -> "Thread":
        if run_id := session.active_run_id or session.last_run_id:
            with contextlib.suppress(RunNotFound):
                found = await visit.read_run(run_id, with_labels=True)
                config = labels_of(found, found.run.run.segment).get("config", {})
                return cls(session, found.run, config | {"configurable": {}})
        return cls(session, StoredRun())

    def summary(self) -> dict[str, Any]:
        session, run = self.session, self.front.run
        return {
            "thread_id": session.id,
            "created_at": session.create_time.ToDatetime(UTC),
            "updated_at": (updated := (run.update_time if run.id else session.create_time).ToDatetime(UTC)),
            "state_updated_at": updated,
            "config": self.config,
            "error": {"error": run.error.type, "message": run.error.message} if run.error.type else None,
            "metadata": metadata_of(session),
            "status": _STATUSES.get(run.state, "idle"),
        }

    async def describe(self, visit: HttpRequest, select: Collection[str] = ()) -> dict[str, Any]:
        whole: dict[str, Any] = self.summary() | {"values": None, "interrupts": {}}
        if self.session.agent and (not select or "values" in select):
            # A list must outlast one thread's agent, or its deletion.
            with contextlib.suppress(UnknownAgent, SessionNotFound):
                state = (await visit.call(pb.GetStateRequest(session_id=self.session.id))).state
                whole["values"] = orjson.Fragment(state.values_json)
        if not select or "interrupts" in select:
            tasks = {question.interrupt.id: question.task_id for question in self.front.questions}
            for interrupt in await pauses.interrupts_of(visit, self.front):
                whole["interrupts"].setdefault(tasks.get(interrupt["id"], self.front.run.id), []).append(interrupt)
        return selected(whole, select)


def metadata_of(session: pb.Session) -> dict[str, Any]:
    attributes = {name: json.loads(one.value_json) for name, one in sorted(session.attributes.items())}
    return attributes | (dict.fromkeys(AGENT_KEYS, session.agent) if session.agent else {})


async def create(visit: HttpRequest) -> Response:
    options = await visit.options(_Creation)
    visit.path["thread"] = options.thread_id or str(uuid.uuid4())
    request, owner = _setting(visit, options), options.metadata.get("user_id")
    if isinstance(owner, str) and not visit.caller.end_user:
        request.user_id = owner
    try:
        session = (await visit.call(request, token=uuid.uuid4().hex[:16])).session
    except SessionExists:
        if options.if_exists == "raise":
            raise
        session = await visit.session()
    return await _reply(visit, session)


async def get(visit: HttpRequest) -> Response:
    await visit.options(Options)
    return await _reply(visit, await visit.session())


async def patch(visit: HttpRequest) -> Response:
    options = await visit.options(_Change)
    await visit.session()
    session = (await visit.call(_setting(visit, options))).session
    if "return=minimal" in visit.request.headers.get("prefer", ""):
        return Response(status_code=204)
    return await _reply(visit, session)


async def delete(visit: HttpRequest) -> Response:
    await visit.options(Options)
    await visit.call(pb.DeleteSessionRequest(session_id=(await visit.session()).id))
    return Response(status_code=204)


async def copy(visit: HttpRequest) -> Response:
    await visit.options(Options)
    fork = pb.ForkSessionRequest(session_id=visit.path["thread"], acknowledged_call_ids=visit.acknowledged)
    try:
        made = await visit.call(fork, guards_undeclared=True)
    except CheckpointNotFound:
        blank = await visit.session()
        made = await visit.call(
            pb.SetAttributesRequest(session_id=str(uuid.uuid4()), attributes=blank.attributes, user_id=blank.user_id)
        )
    return await _reply(visit, made.session)


def _setting(visit: HttpRequest, options: _Change) -> pb.SetAttributesRequest:
    attributes = {
        name: pb.Attribute(value_json=json.dumps(value, ensure_ascii=False)) for name, value in options.metadata.items()
    }
    return pb.SetAttributesRequest(session_id=visit.path["thread"], attributes=attributes)


async def _reply(visit: HttpRequest, session: pb.Session) -> Response:
    return reply(await (await Thread.of(visit, session)).describe(visit))
