"""Passes a request for a thread's state to a scheduler that has the version of the graph which the thread needs."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message

from stepwell._auth.principal import SERVICE, Principal
from stepwell.v1.relay_pb2 import HttpHeader, RelayHttpRequest, RelayHttpResponse
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.session_versions import version_elsewhere
from stepwell_scheduler.engine.loopback import DEPTH_KEY

_RELAYED_KEY = "stepwell.relayed"
_SCOPE_FIELDS = ("method", "root_path", "path", "raw_path", "query_string")


async def relay_if_needed(request: Request, client: ClientCall, thread_id: str) -> Response | None:
    """Give another scheduler's answer, or None if this one must answer.

    A graph's own request through `get_client()` has no credential to pass on.
    """
    scope, router = request.scope, client.api.router
    if _RELAYED_KEY in scope or DEPTH_KEY in scope or router.has_every_graph():
        return None
    session = await client.session(thread_id)
    if (version := await version_elsewhere(client.caller.tenant, session, router, client.api.peers)) is None:
        return None
    relayed = RelayHttpRequest(
        **{name: scope.get(name, "") for name in _SCOPE_FIELDS},
        headers=[HttpHeader(name=name, value=value) for name, value in scope["headers"]],
        body=await request.body(),
    )
    answer = await router.forward(session.agent, relayed, RelayHttpResponse, SERVICE, version)
    response = Response(answer.body, answer.status)
    response.raw_headers = [(header.name, header.value) for header in answer.headers]
    return response


class RelayServicer:
    """Serves RelayService, by giving each request to the API's own routes."""

    def __init__(self, routes: ASGIApp) -> None:
        self._routes = routes

    async def RelayHttp(self, request: RelayHttpRequest, caller: Principal) -> RelayHttpResponse:
        response, pieces = RelayHttpResponse(), []

        async def receive() -> Message:
            return {"type": "http.request", "body": request.body}

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                response.status = message["status"]
                response.headers.extend(HttpHeader(name=name, value=value) for name, value in message["headers"])
            pieces.append(message.get("body", b""))

        scope = {name: getattr(request, name) for name in _SCOPE_FIELDS}
        scope |= {"type": "http", "headers": [(one.name, one.value) for one in request.headers], _RELAYED_KEY: True}
        await self._routes(scope, receive, send)
        response.body = b"".join(pieces)
        return response
