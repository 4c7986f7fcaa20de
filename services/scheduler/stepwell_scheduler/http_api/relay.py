"""Passes a request for a thread's state to a scheduler that has the version of the graph which the thread needs."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message

from stepwell._auth.dialer import caller_headers, caller_in
from stepwell._auth.principal import SERVICE, Principal
from stepwell.v1.relay_pb2 import (
    DescribeConversationRequest,
    DescribeConversationResponse,
    HttpHeader,
    RelayHttpRequest,
    RelayHttpResponse,
)
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.end_users.conversation import describe_here
from stepwell_scheduler.app.graphs import Graphs
from stepwell_scheduler.app.session_versions import version_elsewhere
from stepwell_scheduler.engine.loopback import CALLER_KEY, DEPTH_KEY

_RELAYED_KEY = "stepwell.relayed"
_SCOPE_FIELDS = ("method", "root_path", "path", "raw_path", "query_string")


async def relay_if_needed(request: Request, client: ClientCall, thread_id: str) -> Response | None:
    """Give another scheduler's answer, or None if this one must answer.

    The caller goes with the request, since `authenticate` may need what this scheduler's middleware has left in it.
    A user that `authenticate` gave as an object cannot travel, and the handlers may need it, so it signs in again. A
    route's request through `get_client()` has no credential for that.
    """
    scope, router, caller = request.scope, client.api.router, client.caller
    signs_in_again = caller.account is not None
    if _RELAYED_KEY in scope or (signs_in_again and DEPTH_KEY in scope) or router.has_every_graph():
        return None
    session = await client.session(thread_id)
    if (version := await version_elsewhere(caller.tenant, session, router, client.api.peers)) is None:
        return None
    relayed = RelayHttpRequest(
        **{name: scope.get(name, "") for name in _SCOPE_FIELDS},
        headers=[HttpHeader(name=name, value=value) for name, value in scope["headers"]],
        body=await request.body(),
        caller=None if signs_in_again else caller_headers(caller),
    )
    answer = await router.forward(session.agent, relayed, RelayHttpResponse, SERVICE, version)
    response = Response(answer.body, answer.status)
    response.raw_headers = [(header.name, header.value) for header in answer.headers]
    return response


class RelayServicer:
    """Serves RelayService, with this scheduler's own routes and graphs."""

    def __init__(self, routes: ASGIApp, graphs: Graphs) -> None:
        self._routes = routes
        self._graphs = graphs

    async def DescribeConversation(
        self, request: DescribeConversationRequest, caller: Principal
    ) -> DescribeConversationResponse:
        return await describe_here(self._graphs, request)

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
        scope[CALLER_KEY] = caller_in(request.caller) if request.caller else None
        await self._routes(scope, receive, send)
        response.body = b"".join(pieces)
        return response
