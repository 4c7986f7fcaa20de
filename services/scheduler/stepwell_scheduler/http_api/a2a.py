"""A2A's agent cards, and its JSON-RPC binding. Its SDK is imported at the first request."""

import asyncio
import contextlib
import email.utils
import json
import re
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stepwell._wire.ids import digest
from stepwell.errors import ConfigError, InputTooLarge, InvalidArgument, StepwellError
from stepwell_scheduler.a2a_api import require_sdk
from stepwell_scheduler.http_api.following import HEARTBEAT_SECONDS, wait_for_hang_up
from stepwell_scheduler.http_api.raw_body import RawBody
from stepwell_scheduler.http_api.request import HttpRequest, refusal

_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR, _SERVER_ERROR = -32700, -32600, -32603, -32000
_JSON = re.compile(r"application/(a2a\+)?json\s*(;|$)", re.IGNORECASE)

_Id = str | int | float | None


class CardQuery(RawBody):
    """The query may name the agent, as `assistant_id`."""


class JsonRpcCall(RawBody):
    """One JSON-RPC request of A2A 1.0."""

    @classmethod
    def refusal(cls, error: StepwellError) -> Response:
        return _failure(None, error)


async def card(request: HttpRequest, query: CardQuery) -> Response:
    """Read an agent's A2A card."""
    require_sdk()
    from stepwell_scheduler.a2a_api.call import A2aCall
    from stepwell_scheduler.a2a_api.card import make_card

    url, named = query.request.url, request.path.get("assistant") or query.request.query_params.get("assistant_id", "")
    # Behind a proxy that ends TLS, a client must not be told to send its credential in the clear.
    scheme = "https" if request.headers.get("x-forwarded-proto", "").startswith("https") else url.scheme
    base, host = f"{scheme}://{url.netloc}{request.client.settings.http.mount_prefix}", url.hostname or ""
    made = await make_card(A2aCall(request.client, named), base, f"[{host}]" if ":" in host else host)
    text = json.dumps(MessageToDict(made))
    headers = {"ETag": f'"{digest(text).hex()}"', "Cache-Control": "private, max-age=60", "Vary": "Authorization"}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    # A card is made for each request.
    headers["Last-Modified"] = email.utils.formatdate(usegmt=True)
    return Response(text, headers=headers, media_type="application/json")


async def call(request: HttpRequest, body: JsonRpcCall) -> Response:
    """Call an agent by A2A 1.0, over JSON-RPC."""
    require_sdk()
    from a2a.utils.errors import ContentTypeNotSupportedError

    from stepwell_scheduler.a2a_api.call import A2aCall
    from stepwell_scheduler.a2a_api.json_rpc import read_params
    from stepwell_scheduler.a2a_api.methods import find_method, perform
    from stepwell_scheduler.a2a_api.sizes import convert

    if not _JSON.match(request.headers.get("content-type", "application/json")):
        return _translated(None, ContentTypeNotSupportedError("send the header `Content-Type: application/json`"))
    try:
        envelope = await body.parsed()
    except InputTooLarge:
        raise
    except InvalidArgument as error:
        return _response(None, {"error": {"code": _PARSE_ERROR, "message": str(error)}})
    id = envelope.get("id") if isinstance(envelope, dict) else None
    id = id if type(id) in (str, int, float) else None
    if id is None or envelope.get("jsonrpc") != "2.0" or not isinstance(envelope.get("method"), str):
        advice = 'send one JSON object with "jsonrpc": "2.0", an "id" and a "method"'
        return _response(id, {"error": {"code": _INVALID_REQUEST, "message": advice}})
    version = request.headers.get("a2a-version") or body.request.query_params.get("A2A-Version", "")
    try:
        method = find_method(envelope["method"], version)
        params = await convert(len(await body.request.body()), read_params, method, envelope.get("params", {}))
        responses = perform(method, A2aCall(request.client, request.path["assistant"], request.configurable), params)
        if not method.server_streaming:
            answer = _only_result(id, responses)
            return _UnlessHungUp(answer) if method.name == "SendMessage" else await answer
        first = await anext(responses)
    except Exception as error:
        return _translated(id, error)
    events = _events(id, first, responses)

    async def close() -> None:
        await events.aclose()
        await responses.aclose()

    return EventSourceResponse(events, ping=int(HEARTBEAT_SECONDS), sep="\n", background=BackgroundTask(close))


class _UnlessHungUp(Response):
    """Sends a response that may take as long as a run, and stops making it if the client hangs up."""

    def __init__(self, answer: Coroutine[Any, Any, Response]) -> None:
        self._answer = asyncio.create_task(answer)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tasks = self._answer, asyncio.create_task(wait_for_hang_up(receive))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if self._answer.done():
                await self._answer.result()(scope, receive, send)
        finally:
            for task in tasks:
                task.cancel()


async def _only_result(id: _Id, responses: AsyncGenerator[Message, None]) -> Response:
    from stepwell_scheduler.a2a_api.json_rpc import as_result

    try:
        async with contextlib.aclosing(responses):
            return _response(id, {"result": await as_result(await anext(responses))})
    except Exception as error:
        return _translated(id, error)


async def _events(id: _Id, first: Message, rest: AsyncGenerator[Message, None]) -> AsyncGenerator[str, None]:
    from stepwell_scheduler.a2a_api.json_rpc import as_result

    async with contextlib.aclosing(rest):
        yield _envelope(id, {"result": await as_result(first)})
        try:
            async for response in rest:
                yield _envelope(id, {"result": await as_result(response)})
        except Exception as error:
            yield bytes(_translated(id, error).body).decode()


def _translated(id: _Id, error: Exception) -> Response:
    from stepwell_scheduler.a2a_api import errors

    known = errors.translate(error)
    return _failure(id, known) if isinstance(known, StepwellError) else _response(id, {"error": errors.as_json(known)})


def _failure(id: _Id, error: StepwellError) -> Response:
    """Report what A2A has no error for, with the status and the headers that any other route would give it."""
    usual = refusal(error)
    status = 501 if isinstance(error, ConfigError) else usual.status_code
    code = (
        _INVALID_REQUEST if isinstance(error, InvalidArgument) else _INTERNAL_ERROR if status >= 500 else _SERVER_ERROR
    )
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.reason, "domain": "stepwell"}
    headers = {name: value for name, value in usual.headers.items() if name != "content-length"}
    if status == 401:
        headers.setdefault("www-authenticate", "Bearer")
    return _response(id, {"error": {"code": code, "message": str(error), "data": [info]}}, status, headers)


def _response(id: _Id, outcome: dict[str, Any], status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(_envelope(id, outcome), status, headers, "application/json")


def _envelope(id: _Id, outcome: dict[str, Any]) -> str:
    # In ASCII, since some clients of a stream end a line at more than SSE's own breaks.
    return json.dumps({"jsonrpc": "2.0", "id": id, **outcome}, separators=(",", ":"))
