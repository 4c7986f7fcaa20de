"""The routes of assistants."""

import json
from collections.abc import Callable
from datetime import UTC
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter
from starlette.responses import Response

from stepwell._wire.paging import MAX_PAGE_SIZE, pages
from stepwell.errors import InvalidArgument
from stepwell.v1 import assistant_pb2 as pb
from stepwell_scheduler.app.assistant_uses import delete_assistant, read_graph
from stepwell_scheduler.app.assistants.search import Window
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.http_api.options import MAX_LIST_BYTES, Limit, Offset, Paged, Wanted, selected
from stepwell_scheduler.http_api.request import HttpRequest, reply

_ORDERS = {
    "assistant_id": pb.ASSISTANT_ORDER_ID,
    "graph_id": pb.ASSISTANT_ORDER_AGENT,
    "name": pb.ASSISTANT_ORDER_UNSPECIFIED,
    "created_at": pb.ASSISTANT_ORDER_CREATE_TIME,
    "updated_at": pb.ASSISTANT_ORDER_UPDATE_TIME,
}
_GraphId = Annotated[str, Field(min_length=1)]


class _Change(Options):
    """The body of a change to an assistant."""

    graph_id: _GraphId | None = None
    name: str | None = None
    description: str | None = None
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    metadata: dict[str, Any] = {}

    def as_change(self) -> pb.AssistantChange:
        config = {key: one for key, one in (self.config or {}).items() if one is not None}
        return pb.AssistantChange(
            agent=self.graph_id,
            name=self.name,
            description=self.description,
            config_json=json.dumps(config, ensure_ascii=False) if config else None,
            context_json=None if self.context is None else json.dumps(self.context, ensure_ascii=False),
            metadata_json=json.dumps(self.metadata, ensure_ascii=False),
        )


class _Creation(_Change):
    """The body of a request for a new assistant."""

    graph_id: _GraphId
    assistant_id: str = ""
    if_exists: Literal["raise", "do_nothing"] = "raise"


class _Deletion(Options):
    """The options of an assistant's deletion."""

    delete_threads: bool = False


class _Filter(Options):
    """The body of a count of assistants."""

    graph_id: str = ""
    name: str = ""
    metadata: Wanted = {}

    def as_request(self) -> pb.ListAssistantsRequest:
        return pb.ListAssistantsRequest(agent=self.graph_id, name=self.name, metadata_json=json.dumps(self.metadata))


class _Search(_Filter, Paged):
    """The body of a search for assistants."""

    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] = "created_at"
    sort_order: Literal["asc", "desc"] = "desc"


class _Versions(Options):
    """The body of a request for an assistant's versions."""

    metadata: Wanted = {}
    limit: Limit = 10
    offset: Offset = 0


class _Latest(Options):
    """The body of a choice of an assistant's version."""

    version: Annotated[int, Field(ge=1, lt=2**31)]


class _Drawing(Options):
    """The options of a request for a graph's drawing."""

    xray: int | bool = False


class _Depth(Options):
    """The options of a request for subgraphs."""

    recurse: bool = False


async def create(request: HttpRequest, options: _Creation) -> Response:
    """A backend that names a `user_id` in the metadata makes the assistant that user's."""
    client, owner = request.client, options.metadata.get("user_id")
    wanted = pb.CreateAssistantRequest(
        settings=options.as_change(),
        assistant_id=options.assistant_id,
        user_id=owner if isinstance(owner, str) and not client.caller.end_user else "",
        may_exist=options.if_exists == "do_nothing",
    )
    return reply(_describe(await client.ask(client.api.assistants.create, wanted)))


async def search(request: HttpRequest, options: _Search) -> Response:
    client, wanted = request.client, options.as_request()
    wanted.order, wanted.descending = _ORDERS[options.sort_by], options.sort_order == "desc"
    page = await client.ask(client.api.assistants.search, wanted, Window(options.offset, options.limit, MAX_LIST_BYTES))
    end, more = options.offset + len(page.assistants), bool(page.next_page_token)
    if more and len(page.assistants) < options.limit:
        raise _too_large()
    # As on LangGraph's server, the total counts no further than the next page's first.
    headers = {"X-Pagination-Total": str(end + more)} | ({"X-Pagination-Next": str(end)} if more else {})
    return reply([selected(_describe(one), options.select) for one in page.assistants], headers=headers)


async def count(request: HttpRequest, options: _Filter) -> Response:
    client, wanted = request.client, options.as_request()
    wanted.count = True
    return reply((await client.ask(client.api.assistants.search, wanted)).count)


async def get(request: HttpRequest, _: Options) -> Response:
    client, wanted = request.client, pb.GetAssistantRequest(assistant_id=request.path["assistant"])
    return reply(_describe(await client.ask(client.api.assistants.get, wanted)))


async def patch(request: HttpRequest, options: _Change) -> Response:
    wanted = pb.UpdateAssistantRequest(assistant_id=request.path["assistant"], change=options.as_change())
    return reply(_describe(await request.client.ask(request.client.api.assistants.update, wanted)))


async def delete(request: HttpRequest, options: _Deletion) -> Response:
    wanted = pb.DeleteAssistantRequest(assistant_id=request.path["assistant"], delete_sessions=options.delete_threads)
    await request.client.ask(delete_assistant, wanted, request.client.api)
    return Response(status_code=204)


async def versions(request: HttpRequest, options: _Versions) -> Response:
    client, end, found = request.client, options.offset + options.limit, list[pb.Assistant]()
    wanted = pb.ListAssistantVersionsRequest(
        assistant_id=request.path["assistant"],
        metadata_json=json.dumps(options.metadata),
        page_size=MAX_PAGE_SIZE if options.metadata else end,
    )
    size = 0
    async for page in pages(lambda one: client.ask(client.api.assistants.versions, one), wanted):
        found += page.versions
        if len(found) >= end:
            break
        if (size := size + page.ByteSize()) > MAX_LIST_BYTES:
            raise _too_large()
    return reply(list(map(_describe_version, found[options.offset : end])))


async def set_latest(request: HttpRequest, options: _Latest) -> Response:
    wanted = pb.SetAssistantVersionRequest(assistant_id=request.path["assistant"], version=options.version)
    return reply(_describe(await request.client.ask(request.client.api.assistants.set_version, wanted)))


async def draw(request: HttpRequest, options: _Drawing) -> Response:

    async def work(_: str, graph: Graph) -> Any:
        return (await graph.aget_graph(xray=options.xray)).to_json()

    return reply(await read_graph(request.client, request.path["assistant"], work))


async def schemas(request: HttpRequest, _: Options) -> Response:

    async def work(agent: str, graph: Graph) -> Any:
        return _schemas(agent, graph)

    return reply(await read_graph(request.client, request.path["assistant"], work))


async def subgraphs(request: HttpRequest, options: _Depth) -> Response:

    async def work(agent: str, graph: Graph) -> Any:
        found = graph.get_subgraphs(namespace=request.path.get("namespace"), recurse=options.recurse)
        return {name: _schemas(agent, one) for name, one in found}

    return reply(await read_graph(request.client, request.path["assistant"], work))


def _describe(assistant: pb.Assistant) -> dict[str, Any]:
    context = json.loads(assistant.context_json)
    return {
        "assistant_id": assistant.id,
        "graph_id": assistant.agent,
        "name": assistant.name,
        "description": assistant.description or None,
        "config": json.loads(assistant.config_json) | ({"configurable": context} if context else {}),
        "context": context,
        "metadata": json.loads(assistant.metadata_json),
        "version": assistant.version,
        "created_at": assistant.create_time.ToDatetime(UTC),
        "updated_at": assistant.update_time.ToDatetime(UTC),
    }


def _describe_version(version: pb.Assistant) -> dict[str, Any]:
    described = _describe(version)
    described["created_at"] = described.pop("updated_at")
    return described


def _too_large() -> InvalidArgument:
    return InvalidArgument(f"these assistants are over {MAX_LIST_BYTES:,} bytes; lower the limit")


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
