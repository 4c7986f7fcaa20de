"""Covers what google-genai does past httpx: its retries, and its requests through aiohttp or, for mTLS, `requests`."""

import functools
import inspect
from collections.abc import AsyncIterator
from types import ModuleType
from typing import Any

import httpx

from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN
from stepwell_scheduler.engine.sdks.endpoints import ModelRequest, recognise
from stepwell_scheduler.engine.sdks.exchange import Sender
from stepwell_scheduler.engine.sdks.formats.format import dumps, event
from stepwell_scheduler.engine.sdks.on_import import on_import
from stepwell_scheduler.engine.sdks.transport import may_join, send

MODULE = "google.genai._api_client"
TRIES = {"_request": "_request_once", "_async_request": "_async_request_once"}
"""The client's methods that retry, each with the one that makes a try."""


def instrument_google() -> None:
    on_import(MODULE, _instrument)


def bypasses_httpx(client: Any, awaited: bool) -> bool:
    return bool(client._use_aiohttp() if awaited else client._use_google_auth_sync())


def _instrument(module: ModuleType) -> None:
    """In a release that has other names, requests through httpx still join the chain."""
    for retrying, once in TRIES.items():
        compat.Hook(module.BaseApiClient, once).wrap(functools.partial(_wrap_try, module))
        compat.Hook(module.BaseApiClient, retrying).wrap(functools.partial(_wrap_tries, once))
    compat.Hook(module.HttpResponse, "__aiter__").wrap(_wrap_iteration)


def _wrap_iteration(original: compat.Function) -> compat.Function:
    """The response keeps its own iterator. In that cycle, a stream that its reader has closed would stay open, with
    its slot and its reservation, until the collector ran."""
    return lambda response: response.async_segments() if may_join() else original(response)


def _wrap_tries(once: str, original: compat.Function) -> compat.Function:
    def tries(client: Any, http_request: Any, http_options: Any = None, stream: bool = False) -> Any:
        has_retries = (active := ACTIVE_RUN.get()) and active.context.agent.settings.models.retries is not None
        if has_retries and isinstance(recognise(_as_httpx(http_request)), ModelRequest):
            return getattr(client, once)(http_request, stream)
        return original(client, http_request, http_options, stream)

    return _only_in_a_run(original, tries)


def _wrap_try(module: ModuleType, original: compat.Function) -> compat.Function:
    awaited = inspect.iscoroutinefunction(original)

    def one_try(client: Any, http_request: Any, stream: bool = False, **options: Any) -> Any:
        work = functools.partial(original, client, http_request, stream, **options)
        if not bypasses_httpx(client, awaited) or recognise(request := _as_httpx(http_request)) is None:
            return work()
        joined = _Detour(module, work, stream, awaited).take(request)
        return joined if awaited else run_blocking(joined)

    return _only_in_a_run(original, one_try)


def _only_in_a_run(original: compat.Function, wrapper: compat.Function) -> compat.Function:
    def choose(client: Any, http_request: Any, *args: Any, **options: Any) -> Any:
        joins = may_join() and isinstance(http_request.data, dict)
        return (wrapper if joins else original)(client, http_request, *args, **options)

    async def achoose(*args: Any, **options: Any) -> Any:
        return await choose(*args, **options)

    return achoose if inspect.iscoroutinefunction(original) else choose


class _Detour:
    """Shows the chain one try of the client's own as a request and a response of httpx, and turns the result back."""

    def __init__(self, module: ModuleType, work: compat.Function, stream: bool, awaited: bool) -> None:
        self._module = module
        self._work = work
        self._stream = stream
        self._awaited = awaited
        self._refusal: Any = None

    async def take(self, request: httpx.Request) -> Any:
        own: compat.Function = self._send if self._awaited else lambda one: run_blocking(self._send(one))
        try:
            response = await send(request, Sender(httpx, own, self._awaited))
        except httpx.ReadTimeout as error:
            raise TimeoutError(str(error)) from None
        # If Stepwell has taken a credential out of the error, it is raised anew from the response.
        if self._refusal and response.text == dumps(self._refusal.details):
            raise self._refusal
        self._module.errors.APIError.raise_for_response(response)
        return self._module.HttpResponse(response.headers, response if self._stream else [response.text])

    async def _send(self, request: httpx.Request) -> httpx.Response:
        self._refusal = None
        try:
            reply = await self._work() if self._awaited else self._work()
        except self._module.errors.APIError as error:
            self._refusal, given = error, getattr(error.response, "headers", {})
            return httpx.Response(error.code, headers=_decoded(given), content=dumps(error.details))
        if not self._stream:
            return httpx.Response(200, headers=_decoded(reply.headers), content=reply.response_stream[0])
        events = _events_of(reply) if self._awaited else map(event, reply.segments())
        return httpx.Response(200, headers=_decoded(reply.headers), content=events)


async def _events_of(reply: Any) -> AsyncIterator[bytes]:
    async for segment in reply.async_segments():
        yield event(segment)


def _decoded(headers: Any) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() != "content-encoding"}


def _as_httpx(request: Any) -> httpx.Request:
    return httpx.Request(request.method, request.url, headers=request.headers, content=dumps(request.data))
