"""Assistants: one for each agent, whose name is its id."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import TypeAdapter
from starlette.responses import Response

from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell.v1.scheduler_pb2 import GetRingRequest
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.users import identity_of
from stepwell_scheduler.http_api.options import Options, Paged, contains, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply

_STARTED = datetime.now(UTC)


class _Filter(Options):
    graph_id: str = ""
    name: str = ""
    metadata: dict[str, Any] = {}


class _Search(_Filter, Paged):
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "name"
    sort_order: Literal["asc", "desc"] = "asc"


class _Drawing(Options):
    xray: int | bool = False


class _Depth(Options):
    recurse: bool = False


async def search(visit: HttpRequest) -> Response:
    options = await visit.options(_Search)
    found = sorted(
        await _find(visit, options), key=lambda one: one[options.sort_by], reverse=options.sort_order == "desc"
    )
    end = options.offset + options.limit
    headers = {"X-Pagination-Total": str(len(found))} | ({"X-Pagination-Next": str(end)} if end < len(found) else {})
    return reply([selected(one, options.select) for one in options.page(found)], headers=headers)


async def count(visit: HttpRequest) -> Response:
    return reply(len(await _find(visit, await visit.options(_Filter))))


async def get(visit: HttpRequest) -> Response:
    await visit.options(Options)
    versions, name = await _versions(visit), visit.path["agent"]
    visit.guard.check_agent(name)
    await visit.graphs.require(name)
    return reply(_describe(visit, name, versions.get(name, "")))


async def draw(visit: HttpRequest) -> Response:
    options = await visit.options(_Drawing)

    async def work(graph: Graph) -> Any:
        return (await graph.aget_graph(xray=options.xray)).to_json()

    return await _from_graph(visit, work)


async def schemas(visit: HttpRequest) -> Response:
    await visit.options(Options)

    async def work(graph: Graph) -> Any:
        return _schemas(visit.path["agent"], graph)

    return await _from_graph(visit, work)


async def subgraphs(visit: HttpRequest) -> Response:
    options = await visit.options(_Depth)

    async def work(graph: Graph) -> Any:
        found = graph.get_subgraphs(namespace=visit.path.get("namespace"), recurse=options.recurse)
        return {name: _schemas(visit.path["agent"], one) for name, one in found}

    return await _from_graph(visit, work)


async def _versions(visit: HttpRequest) -> dict[str, str]:
    members = (await visit.call(GetRingRequest())).members
    return {name: version for member in members for name, version in member.agents.items()}


async def _find(visit: HttpRequest, wanted: _Filter) -> list[dict[str, Any]]:
    return [
        assistant
        for name, version in sorted((await _versions(visit)).items())
        if wanted.graph_id in ("", name) and wanted.name.lower() in name.lower()
        if contains((assistant := _describe(visit, name, version))["metadata"], wanted.metadata)
    ]


def _describe(visit: HttpRequest, name: str, version: str) -> dict[str, Any]:
    settings = visit.host.settings.agents.get(name)
    return {
        **dict.fromkeys(("assistant_id", "graph_id", "name"), name),
        **dict.fromkeys(("created_at", "updated_at"), _STARTED),
        "description": settings and settings.description,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system", "agent_version": version},
        "version": 1,
    }


async def _from_graph(visit: HttpRequest, work: Callable[[Graph], Awaitable[Any]]) -> Response:
    await _versions(visit)
    # A schema holds the context's defaults, and a prompt is often one.
    visit.guard.grants.require("read_graphs", "read an agent's graph or its schemas")
    visit.guard.check_agent(agent := visit.path["agent"])
    await visit.require_graph(agent)
    run, spec = Run(agent=agent, user_id=visit.caller.end_user), RunSpec(submitter=identity_of(visit.caller))
    return reply(await visit.graphs.use("assistants.read", visit.graphs.saver(visit.caller.tenant), run, spec, work))


def _schemas(name: str, graph: Any) -> dict[str, Any]:
    context = _schema(lambda: graph.get_context_jsonschema())
    return {
        "graph_id": name,
        "input_schema": _schema(graph.get_input_jsonschema),
        "output_schema": _schema(graph.get_output_jsonschema),
        "state_schema": _schema(lambda: TypeAdapter(graph.builder.state_schema).json_schema()),
        "config_schema": context or {},
        "context_schema": context,
    }


def _schema(make: Callable[[], Any]) -> Any:
    """None, as the SDKs expect, for types that have no JSON Schema."""
    try:
        return make()
    except Exception:
        return None
