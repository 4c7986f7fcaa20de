"""Takes an SDK's model request from httpx or httpx2, and gives back the response that the chain leads to."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import Any

from stepwell_scheduler.calls.call import CURRENT_CALL
from stepwell_scheduler.calls.embedding_call import EmbeddingCall
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.concurrency.lockstep import aiterate, iterate
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, ON_STRAY_CALL, current_run
from stepwell_scheduler.engine.sdks.endpoints import ModelRequest, Unread, format_of, recognise, recognise_socket
from stepwell_scheduler.engine.sdks.exchange import Exchange, Sender
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, loads
from stepwell_scheduler.engine.sdks.joined_body import join_text
from stepwell_scheduler.engine.sdks.unread import check_unread

SEND = "_send_handling_auth"
"""It is just below the public `send`, so it covers every transport, and takes a redirect as part of one try. OpenAI's
SDK changes how it reads responses if `send` itself is wrapped."""


def instrument_http() -> None:
    for name in ("httpx", "httpx2"):
        with contextlib.suppress(ImportError):
            http = importlib.import_module(name)
            for client in (http.Client, http.AsyncClient):
                compat.Hook(client, SEND).wrap(functools.partial(_wrap_send, http))
    with contextlib.suppress(ImportError, AttributeError):
        compat.Hook(importlib.import_module("websockets.client").ClientProtocol, "send_request").wrap(_wrap_handshake)


def may_join() -> bool:
    """Say whether a model request from here is ours to see, as one that a LangChain chat model makes is not."""
    outer = CURRENT_CALL.get()
    is_counted = isinstance(outer, ModelCall) and not isinstance(outer, EmbeddingCall)
    return bool(ACTIVE_RUN.get() or ON_STRAY_CALL) and not is_counted


async def send(request: Any, sender: Sender) -> Any:
    """Give the response to any request. For a sync client, this is driven by hand."""
    found = recognise(request)
    if found is None or not (active := current_run()):
        return await sender.result(sender.send(request))
    if isinstance(outer := CURRENT_CALL.get(), EmbeddingCall):
        return await _report_usage(outer, found, request, sender)
    if isinstance(found, Unread):
        await check_unread(active, found)
        return await sender.result(sender.send(request))
    exchange = Exchange(active, found, request, sender)
    return await (_open(exchange, sender) if found.is_stream else exchange.answer())


async def _report_usage(call: EmbeddingCall, found: ModelRequest | Unread, request: Any, sender: Sender) -> Any:
    """The request is part of a call that is being metered, which LangChain would not tell of its usage."""
    response = await sender.result(sender.send(request))
    if isinstance(found, ModelRequest) and not found.is_stream and response.is_success:
        content = await sender.result(response.aread() if sender.awaited else response.read())
        with contextlib.suppress(*MISSHAPEN):
            call.add_reported((found.format.usage(loads(content)) or {})["total_tokens"])
    return response


def _wrap_send(http: Any, original: compat.Function) -> compat.Function:
    awaited = inspect.iscoroutinefunction(original)

    def wrapper(client: Any, request: Any, *args: Any, **options: Any) -> Any:
        if isinstance(outer := CURRENT_CALL.get(), ModelCall):
            outer.request_sent = request
            if outer.joins_text and (format := format_of(request)):
                join = functools.partial(join_text, http, format=format, awaited=awaited)
                response = original(client, request, *args, **options)
                return _then(response, join) if awaited else join(response)
        if request.method != "POST" or not may_join():
            return original(client, request, *args, **options)
        work = send(request, Sender(http, lambda one: original(client, one, *args, **options), awaited))
        return work if awaited else run_blocking(work)

    return wrapper


async def _then(response: Awaitable[Any], change: compat.Function) -> Any:
    return change(await response)


def _wrap_handshake(original: compat.Function) -> compat.Function:
    def wrapper(protocol: Any, request: Any) -> Any:
        if may_join() and (found := recognise_socket(request)) and (active := current_run()):
            run_blocking(check_unread(active, found))
        return original(protocol, request)

    return wrapper


async def _open(exchange: Exchange, sender: Sender) -> Any:
    """Run the chain until it has a response. The rest of it runs as the SDK reads that."""
    items: Any = (aiterate if sender.awaited else iterate)(exchange.relay())
    body = _body_class(sender.http, sender.awaited)(exchange, items)
    whole = True
    try:
        whole = await anext(items) if sender.awaited else next(items)
    finally:
        if whole is not None:
            await body.aclose() if sender.awaited else body.close()
    return exchange.response_with(stream=body) if whole is None else whole


class _Body:
    """The bytes of a stream, as the chain lets them through."""

    def __init__(self, exchange: Exchange, items: Any) -> None:
        self._exchange = exchange
        self._items = items


class _SyncBody(_Body):
    """They are read by a sync client."""

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._items
        finally:
            self.close()

    def close(self) -> None:
        # A reader may be stopped by closing its response from another thread.
        if not self._items.gi_running:
            self._items.close()
        run_blocking(self._exchange.close())


class _AsyncBody(_Body):
    """They are read by an async client."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._items:
                yield chunk
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        if not self._items.ag_running:
            await self._items.aclose()
        await self._exchange.close()


@functools.cache
def _body_class(http: Any, awaited: bool) -> Any:
    """Each package accepts only streams of its own classes."""
    return type("Body", (_AsyncBody, http.AsyncByteStream) if awaited else (_SyncBody, http.SyncByteStream), {})
