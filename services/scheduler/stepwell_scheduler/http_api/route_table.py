"""Each route of the HTTP API, with its handler."""

import typing
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.responses import Response

from stepwell_scheduler.app.options import Options
from stepwell_scheduler.http_api import a2a, assistants, crons, runs, search, states, store, thread_stream, threads
from stepwell_scheduler.http_api.event_streaming import commands, stream
from stepwell_scheduler.http_api.mcp import routes as mcp
from stepwell_scheduler.http_api.request import HttpRequest

Handler = Callable[[HttpRequest, Any], Awaitable[Response]]
"""Takes a request, and the options of its query and its body. Their class is the second parameter's annotation."""

ROUTES: dict[str, Handler] = {
    "POST /assistants": assistants.create,
    "POST /assistants/search": assistants.search,
    "POST /assistants/count": assistants.count,
    "GET /assistants/{assistant}": assistants.get,
    "PATCH /assistants/{assistant}": assistants.patch,
    "DELETE /assistants/{assistant}": assistants.delete,
    "POST /assistants/{assistant}/versions": assistants.versions,
    "POST /assistants/{assistant}/latest": assistants.set_latest,
    "GET /assistants/{assistant}/graph": assistants.draw,
    "GET /assistants/{assistant}/schemas": assistants.schemas,
    "GET /assistants/{assistant}/subgraphs": assistants.subgraphs,
    "GET /assistants/{assistant}/subgraphs/{namespace}": assistants.subgraphs,
    "POST /threads": threads.create,
    "POST /threads/search": search.search,
    "POST /threads/count": search.count,
    "POST /threads/prune": threads.prune,
    "GET /threads/{thread}/storage": threads.storage,
    "GET /threads/{thread}": threads.get,
    "PATCH /threads/{thread}": threads.patch,
    "DELETE /threads/{thread}": threads.delete,
    "POST /threads/{thread}/copy": threads.copy,
    "GET /threads/{thread}/state": states.get,
    "GET /threads/{thread}/state/{checkpoint}": states.get,
    "POST /threads/{thread}/state/checkpoint": states.get,
    "POST /threads/{thread}/state": states.update,
    "GET /threads/{thread}/history": states.history,
    "POST /threads/{thread}/history": states.history,
    "GET /threads/{thread}/stream": thread_stream.join,
    "GET /threads/{thread}/runs": runs.list_runs,
    "POST /threads/{thread}/runs": runs.create,
    "POST /threads/{thread}/runs/stream": runs.stream,
    "POST /threads/{thread}/runs/wait": runs.wait,
    "GET /threads/{thread}/runs/{run}": runs.get,
    "DELETE /threads/{thread}/runs/{run}": runs.delete,
    "GET /threads/{thread}/runs/{run}/stream": runs.join_stream,
    "GET /threads/{thread}/runs/{run}/join": runs.join,
    "POST /threads/{thread}/runs/{run}/cancel": runs.cancel,
    "POST /threads/{thread}/commands": commands.command,
    "POST /threads/{thread}/stream/events": stream.subscribe,
    "POST /runs": runs.create,
    "POST /runs/batch": runs.create_batch,
    "POST /runs/cancel": runs.cancel_many,
    "POST /runs/stream": runs.stream,
    "POST /runs/wait": runs.wait,
    "POST /threads/{thread}/runs/crons": crons.create,
    "POST /runs/crons": crons.create,
    "POST /runs/crons/search": crons.search,
    "POST /runs/crons/count": crons.count,
    "GET /runs/crons/{cron}": crons.get,
    "PATCH /runs/crons/{cron}": crons.patch,
    "DELETE /runs/crons/{cron}": crons.delete,
    "GET /runs/{run}/stream": runs.join_stream,
    "PUT /store/items": store.put,
    "GET /store/items": store.get,
    "DELETE /store/items": store.delete,
    "POST /store/items/search": store.search,
    "POST /store/namespaces": store.namespaces,
    "POST /mcp": mcp.exchange,
    "GET /mcp": mcp.exchange,
    "DELETE /mcp": mcp.exchange,
    "POST /a2a/{assistant}": a2a.call,
    "GET /a2a/{assistant}/.well-known/agent-card.json": a2a.card,
    "GET /a2a/{assistant}/.well-known/agent.json": a2a.card,
    "GET /.well-known/agent-card.json": a2a.card,
}

STATE_HANDLERS = {handler for handler in ROUTES.values() if handler.__module__ == states.__name__}
"""These need the graph of the thread's own version."""


def options_of(handler: Handler) -> type[Options]:
    kind: type[Options] = list(typing.get_type_hints(handler).values())[1]
    return kind
