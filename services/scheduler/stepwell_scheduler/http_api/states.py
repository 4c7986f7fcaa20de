"""A thread's state and history, with their tasks, as its graph reads them."""

import contextlib
import json
from collections.abc import Awaitable, Callable, Collection
from typing import Annotated, Any

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.types import PregelTask, StateSnapshot
from pydantic import BeforeValidator
from starlette.responses import Response

from stepwell.errors import CheckpointNotFound, InvalidArgument
from stepwell.v1.session_pb2 import UpdateStateRequest
from stepwell_scheduler import plain
from stepwell_scheduler.app.end_users.view import View
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.app.thread_states import ThreadState, check_history_filter, edit_state, read_states
from stepwell_scheduler.http_api.options import MAX_LIST_BYTES, CheckpointName, Limit, Names, Wanted, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.storage.durability import BASE_KEY
from stepwell_scheduler.storage.records import ORIGIN_KEY, ROOT


def _as_name(given: Any) -> Any:
    """The SDKs name a checkpoint by its id, by its fields, or by a config."""
    if isinstance(given, dict):
        return given.get("configurable", given)
    return {"checkpoint_id": given}


class _Reading(Options):
    """The options that every reading of a state has."""

    checkpoint: CheckpointName | None = None
    select: Names = []


class _State(_Reading):
    """The options of a request for one state."""

    subgraphs: bool = False


class _History(_Reading):
    """The options of a request for a thread's history."""

    limit: Limit = 10
    before: Annotated[CheckpointName, BeforeValidator(_as_name)] | None = None
    metadata: Wanted = {}


class Addressed(Options):
    """The options of a request that may start from an earlier checkpoint."""

    checkpoint: CheckpointName | None = None
    checkpoint_id: str = ""

    def root_checkpoint(self) -> str:
        name = self.checkpoint or CheckpointName()
        if name.checkpoint_ns:
            raise InvalidArgument("Stepwell does not support a subgraph's checkpoint_ns here; name a root checkpoint")
        return (name.checkpoint_id or self.checkpoint_id).strip().lower()


class _Update(Addressed):
    """The body of an edit of the state."""

    values: Any = None
    as_node: str = ""


async def get(request: HttpRequest, options: _State) -> Response:
    name = options.checkpoint or CheckpointName(checkpoint_id=request.path.get("checkpoint"))

    async def read(thread: ThreadState) -> bytes:
        return as_json(thread, await thread.snapshot(subgraphs=options.subgraphs), options.select)

    if found := await _read(request, name, read):
        return reply(orjson.Fragment(found))
    blank = StateSnapshot({}, (), {"configurable": {"thread_id": request.path["thread"]}}, {}, None, None, (), ())
    return reply(_selected(_describe(blank, View()), options.select))


async def history(request: HttpRequest, options: _History) -> Response:
    if request.method == "GET" and "limit" not in options.model_fields_set:
        options.limit = 1
    check_history_filter(request.client, options.metadata)
    before_id = options.before.checkpoint_id if options.before else None

    async def read(thread: ThreadState) -> bytes:
        states, size = [], 0
        async for one in thread.history(options.metadata, before_id, options.limit):
            states.append(as_json(thread, one, options.select))
            if (size := size + len(states[-1])) > MAX_LIST_BYTES and len(states) > 1:
                raise InvalidArgument(f"these states are over {MAX_LIST_BYTES:,} bytes; lower the limit")
        return b"[%b]" % b",".join(states)

    name = options.checkpoint or CheckpointName()
    try:
        found = await _read(request, name, read)
    except CheckpointNotFound:
        # The thread's TTL may have pruned it meanwhile.
        found = await _read(request, name, read)
    return reply(orjson.Fragment(found or b"[]"))


async def update(request: HttpRequest, options: _Update) -> Response:
    edit = UpdateStateRequest(
        session_id=request.path["thread"],
        values_json=json.dumps(options.values, ensure_ascii=False),
        as_node=options.as_node,
        checkpoint_id=options.root_checkpoint(),
        acknowledged_call_ids=request.acknowledged,
    )
    made = (await edit_state(request.client, edit)).checkpoint.id
    config: RunnableConfig = {
        "configurable": {"thread_id": edit.session_id, "checkpoint_ns": ROOT, "checkpoint_id": made}
    }
    return reply({"checkpoint": _checkpoint(config), "checkpoint_id": made, **config})


def as_json(thread: ThreadState, snapshot: StateSnapshot, select: Collection[str]) -> bytes:
    state = _describe(snapshot, thread.view)
    if state["checkpoint"]["checkpoint_id"] == thread.head_id:
        unplaced = {one["id"]: one for one in thread.interrupts}
        for task in state["tasks"]:
            task["interrupts"] = [unplaced.pop(one["id"]) for one in task["interrupts"] if one["id"] in unplaced]
        if waiting := [task for task in state["tasks"] if task["result"] is None]:
            waiting[-1]["interrupts"] += unplaced.values()
        state["interrupts"] = thread.interrupts
    for task in state["tasks"]:
        task["result"] = thread.view.update(task["result"])
    if "values" in (state := _selected(state, select)):
        state["values"] = orjson.Fragment(thread.view.values(state["values"], thread.to_json))
    return thread.to_json(state)


async def _read(
    request: HttpRequest, name: CheckpointName, work: Callable[[ThreadState], Awaitable[bytes]]
) -> bytes | None:
    return await read_states(
        request.client, request.path["thread"], name.checkpoint_ns or ROOT, name.checkpoint_id, work
    )


def _selected(state: dict[str, Any], select: Collection[str]) -> dict[str, Any]:
    keys = [name.removeprefix("values.") for name in select if name.startswith("values.")]
    if keys and "values" not in select:
        with contextlib.suppress(TypeError):
            state["values"] = {key: state["values"][key] for key in keys if key in state["values"]}
    return selected(state, ["values" if name.startswith("values.") else name for name in select])


def _describe(snapshot: StateSnapshot, view: View) -> dict[str, Any]:
    metadata, parent = dict(snapshot.metadata or {}), snapshot.parent_config
    if (base := metadata.pop(BASE_KEY, None)) is not None:
        parent = {"configurable": snapshot.config["configurable"] | {"checkpoint_id": base}} if base else None
    # A rollback stores a sibling of the checkpoint that it repeats, where LangGraph's clients expect a child.
    if origin := metadata.pop(ORIGIN_KEY, None):
        parent = {"configurable": snapshot.config["configurable"] | {"checkpoint_id": origin}}
    if metadata:
        metadata["thread_id"] = snapshot.config["configurable"]["thread_id"]
    tasks = [_task(task, view) for task in snapshot.tasks]
    return {
        "values": snapshot.values,
        "next": snapshot.next,
        "tasks": tasks,
        "interrupts": [interrupt for task in tasks for interrupt in task["interrupts"]],
        "checkpoint": _checkpoint(snapshot.config),
        "parent_checkpoint": _checkpoint(parent) if parent else None,
        "checkpoint_id": snapshot.config["configurable"].get("checkpoint_id"),
        "parent_checkpoint_id": parent["configurable"].get("checkpoint_id") if parent else None,
        "metadata": view.metadata(metadata),
        "created_at": snapshot.created_at,
    }


def _task(task: PregelTask, view: View) -> dict[str, Any]:
    below = task.state if view.is_whole else None
    error = task.error and plain.to_text(task.error if isinstance(task.error, str) else repr(task.error))
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": view.error(error) if error else None,
        "interrupts": [{"id": one.id, "value": one.value} for one in task.interrupts],
        "checkpoint": _checkpoint(below) if isinstance(below, dict) else None,
        "state": _describe(below, view) if isinstance(below, StateSnapshot) else None,
        "result": task.result,
    }


def _checkpoint(config: RunnableConfig) -> dict[str, Any]:
    where = config["configurable"]
    named = {key: where[key] for key in ("checkpoint_id", "checkpoint_map") if key in where}
    return {"thread_id": where["thread_id"], "checkpoint_ns": where.get("checkpoint_ns", ROOT)} | named
