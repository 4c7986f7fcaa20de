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

from stepwell.errors import CheckpointNotFound, InvalidArgument, WrongRunState
from stepwell.v1.run_pb2 import RUN_STATE_PAUSED
from stepwell.v1.scheduler_pb2 import CancelRunRequest
from stepwell.v1.session_pb2 import Session, UpdateStateRequest
from stepwell_scheduler import plain
from stepwell_scheduler.app import pauses
from stepwell_scheduler.app.end_users.view import PUBLIC_METADATA, View
from stepwell_scheduler.app.history import History
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import address
from stepwell_scheduler.engine.upgrades import subgraph_at
from stepwell_scheduler.http_api.options import MAX_LIST_BYTES, CheckpointName, Limit, Names, Options, Wanted, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply
from stepwell_scheduler.http_api.threads import Thread, metadata_of
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.history import ORIGIN_KEY
from stepwell_scheduler.storage.records import ROOT


def _as_name(given: Any) -> Any:
    """The SDKs name a checkpoint by its id, by its fields, or by a config."""
    if isinstance(given, dict):
        return given.get("configurable", given)
    return {"checkpoint_id": given}


class _Reading(Options):
    checkpoint: CheckpointName | None = None
    select: Names = []


class _State(_Reading):
    subgraphs: bool = False


class _History(_Reading):
    limit: Limit = 10
    before: Annotated[CheckpointName, BeforeValidator(_as_name)] | None = None
    metadata: Wanted = {}


class Addressed(Options):
    checkpoint: CheckpointName | None = None
    checkpoint_id: str = ""

    def root_checkpoint(self) -> str:
        name = self.checkpoint or CheckpointName()
        if name.checkpoint_ns:
            raise InvalidArgument("Stepwell does not support a subgraph's checkpoint_ns here; name a root checkpoint")
        return (name.checkpoint_id or self.checkpoint_id).strip().lower()


class _Update(Addressed):
    values: Any = None
    as_node: str = ""


async def get(visit: HttpRequest) -> Response:
    options = await visit.options(_State)
    name = options.checkpoint or CheckpointName(checkpoint_id=visit.path.get("checkpoint"))

    async def read(graph: Graph, config: RunnableConfig, shown: _Shown) -> bytes:
        return shown.json(await graph.aget_state(config, subgraphs=options.subgraphs), options.select)

    if found := await _read(visit, name, read):
        return reply(orjson.Fragment(found))
    blank = StateSnapshot({}, (), {"configurable": {"thread_id": visit.path["thread"]}}, {}, None, None, (), ())
    return reply(_selected(_describe(blank, View()), options.select))


async def history(visit: HttpRequest) -> Response:
    options = await visit.options(_History)
    if visit.request.method == "GET" and "limit" not in options.model_fields_set:
        options.limit = 1
    if options.metadata.keys() - PUBLIC_METADATA:
        visit.guard.grants.require("read_state", "search a history by a run's config")
    before_id = options.before and options.before.checkpoint_id
    before: RunnableConfig | None = {"configurable": {"checkpoint_id": before_id}} if before_id else None

    async def read(graph: Graph, config: RunnableConfig, shown: _Shown) -> bytes:
        states, size = [], 0
        async for one in graph.aget_state_history(config, filter=options.metadata, before=before, limit=options.limit):
            states.append(shown.json(one, options.select))
            if (size := size + len(states[-1])) > MAX_LIST_BYTES and len(states) > 1:
                raise InvalidArgument(f"these states are over {MAX_LIST_BYTES:,} bytes; lower the limit")
        return b"[%b]" % b",".join(states)

    return reply(orjson.Fragment(await _read(visit, options.checkpoint or CheckpointName(), read) or b"[]"))


async def update(visit: HttpRequest) -> Response:
    options, session = await visit.options(_Update), await visit.session()
    request = UpdateStateRequest(
        session_id=session.id,
        values_json=json.dumps(options.values, ensure_ascii=False),
        as_node=options.as_node,
        checkpoint_id=options.root_checkpoint(),
        acknowledged_call_ids=visit.acknowledged,
    )
    agent = "" if session.agent else str(metadata_of(session).get("graph_id") or "")
    if agent:
        await visit.require_graph(agent)
    before = (await Thread.of(visit, session)).front.run
    made = (await visit.call(request, first_agent=agent, guards_undeclared=True)).state
    if before.state == RUN_STATE_PAUSED and not made.next_nodes:
        # The edit has ended the graph, so no resume will come to end the run.
        with contextlib.suppress(WrongRunState):
            await visit.call(CancelRunRequest(run_id=before.id))
    where = {"thread_id": session.id, "checkpoint_ns": ROOT, "checkpoint_id": made.checkpoint.id}
    config: RunnableConfig = {"configurable": where}
    return reply({"checkpoint": _checkpoint(config), "checkpoint_id": made.checkpoint.id, **config})


class _Shown:
    """The newest state shows the interrupts that a resume can answer: Stepwell's own, and none that were dropped."""

    def __init__(
        self, checkpoints: CheckpointReader, head_id: str, interrupts: list[dict[str, Any]], view: View
    ) -> None:
        self._to_json = checkpoints.cache.values.shadows.to_json
        self._head_id = head_id
        self._interrupts = interrupts
        self._view = view

    def json(self, snapshot: StateSnapshot, select: Collection[str]) -> bytes:
        state = _describe(snapshot, self._view)
        if state["checkpoint"]["checkpoint_id"] == self._head_id:
            unplaced = {one["id"]: one for one in self._interrupts}
            for task in state["tasks"]:
                task["interrupts"] = [unplaced.pop(one["id"]) for one in task["interrupts"] if one["id"] in unplaced]
            if waiting := [task for task in state["tasks"] if task["result"] is None]:
                waiting[-1]["interrupts"] += unplaced.values()
            state["interrupts"] = self._interrupts
        for task in state["tasks"]:
            task["result"] = self._view.update(task["result"])
        if "values" in (state := _selected(state, select)):
            state["values"] = orjson.Fragment(self._view.values(state["values"], self._to_json))
        return self._to_json(state)


async def _read(
    visit: HttpRequest, name: CheckpointName, work: Callable[[Graph, RunnableConfig, _Shown], Awaitable[bytes]]
) -> bytes | None:
    """None if there is no checkpoint yet."""
    session: Session = await visit.session()
    past, namespace = History(visit.caller, session, visit.peers, visit.graphs), name.checkpoint_ns or ROOT
    if namespace != ROOT:
        visit.guard.grants.require("read_state", "read a subgraph's state")
    checkpoints = await past.checkpoints()
    if name.checkpoint_id and await checkpoints.get(namespace, name.checkpoint_id) is None:
        raise CheckpointNotFound(f"thread {session.id!r} has no checkpoint {name.checkpoint_id!r:.80}")
    if (head := await checkpoints.get(ROOT)) is None:
        return None
    await visit.require_graph(session.agent)
    interrupts = await pauses.interrupts_of(visit, (await Thread.of(visit, session)).front)

    async def read(graph: Graph, view: View) -> bytes:
        if subgraph_at(graph, namespace) is None:
            raise CheckpointNotFound(f"the graph has no subgraph at {namespace!r:.200} that LangGraph can see")
        return await work(
            graph, address(checkpoints, namespace, name.checkpoint_id), _Shown(checkpoints, head.id, interrupts, view)
        )

    return await past.with_view(read)


def _selected(state: dict[str, Any], select: Collection[str]) -> dict[str, Any]:
    keys = [name.removeprefix("values.") for name in select if name.startswith("values.")]
    if keys and "values" not in select:
        with contextlib.suppress(TypeError):
            state["values"] = {key: state["values"][key] for key in keys if key in state["values"]}
    return selected(state, ["values" if name.startswith("values.") else name for name in select])


def _describe(snapshot: StateSnapshot, view: View) -> dict[str, Any]:
    metadata, parent = dict(snapshot.metadata or {}), snapshot.parent_config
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
