"""Assistants: one for each agent, whose name is its id."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import TypeAdapter
from starlette.responses import Response

from stepwell._wire.search import contains
from stepwell_scheduler.app.assistants import agent_version, agent_versions, read_graph
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.http_api.options import Paged, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply

_STARTED = datetime.now(UTC)


class _Filter(Options):
    """The body of a count of assistants."""

    graph_id: str = ""
    name: str = ""
    metadata: dict[str, Any] = {}


class _Search(_Filter, Paged):
    """The body of a search for assistants."""

    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "name"
    sort_order: Literal["asc", "desc"] = "asc"


class _Drawing(Options):
    """The options of a request for a graph's drawing."""

    xray: int | bool = False


class _Depth(Options):
    """The options of a request for subgraphs."""

    recurse: bool = False


async def search(request: HttpRequest, options: _Search) -> Response:
    found = sorted(
        await _find(request, options), key=lambda one: one[options.sort_by], reverse=options.sort_order == "desc"
    )
    end = options.offset + options.limit
    headers = {"X-Pagination-Total": str(len(found))} | ({"X-Pagination-Next": str(end)} if end < len(found) else {})
    return reply([selected(one, options.select) for one in options.page(found)], headers=headers)


async def count(request: HttpRequest, options: _Filter) -> Response:
    return reply(len(await _find(request, options)))


async def get(request: HttpRequest, _: Options) -> Response:
    name = request.path["agent"]
    return reply(_describe(request, name, await agent_version(request.client, name)))


async def draw(request: HttpRequest, options: _Drawing) -> Response:

    async def work(graph: Graph) -> Any:
        return (await graph.aget_graph(xray=options.xray)).to_json()

    return reply(await read_graph(request.client, request.path["agent"], work))


async def schemas(request: HttpRequest, _: Options) -> Response:

    async def work(graph: Graph) -> Any:
        return _schemas(request.path["agent"], graph)

    return reply(await read_graph(request.client, request.path["agent"], work))


async def subgraphs(request: HttpRequest, options: _Depth) -> Response:

    async def work(graph: Graph) -> Any:
        found = graph.get_subgraphs(namespace=request.path.get("namespace"), recurse=options.recurse)
        return {name: _schemas(request.path["agent"], one) for name, one in found}

    return reply(await read_graph(request.client, request.path["agent"], work))


async def _find(request: HttpRequest, wanted: _Filter) -> list[dict[str, Any]]:
    return [
        assistant
        for name, version in sorted((await agent_versions(request.client)).items())
        if wanted.graph_id in ("", name) and wanted.name.lower() in name.lower()
        if contains((assistant := _describe(request, name, version))["metadata"], wanted.metadata)
    ]


def _describe(request: HttpRequest, name: str, version: str) -> dict[str, Any]:
    settings = request.client.settings.agents.get(name)
    return {
        **dict.fromkeys(("assistant_id", "graph_id", "name"), name),
        **dict.fromkeys(("created_at", "updated_at"), _STARTED),
        "description": settings and settings.description,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system", "agent_version": version},
        "version": 1,
    }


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
