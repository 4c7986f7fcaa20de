"""The end of the model chain for an SDK's call: one try at the provider, and the response that the SDK then gets."""

import contextlib
import datetime
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from stepwell_scheduler.calls.credentials import Credentials, headers_for_other_bytes
from stepwell_scheduler.concurrency.lockstep import Emit
from stepwell_scheduler.engine.active_run import ActiveRun
from stepwell_scheduler.engine.model_calls import TryTimeout
from stepwell_scheduler.engine.sdks import notices
from stepwell_scheduler.engine.sdks.call import SdkCall
from stepwell_scheduler.engine.sdks.endpoints import ModelRequest
from stepwell_scheduler.engine.sdks.errors import SHOULD_RETRY, ProviderError, ProviderTimeout, ProviderUnreachable
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, Json, dumps, loads
from stepwell_scheduler.engine.sdks.stream import StreamReader

_SPENT: ContextVar[Exception | None] = ContextVar("stepwell_spent_retries", default=None)
"""The error with which this task's last call ran out of the agent's retries."""


class Sender(NamedTuple):
    """How a request would have been sent."""

    http: Any
    """The package whose classes the SDK uses: httpx or httpx2."""
    send: Callable[[Any], Any]
    """It gives a response whose body has not been read, or an awaitable of one."""
    awaited: bool

    async def result(self, work: Any) -> Any:
        """Give the value of a call on the client, or on one of its responses."""
        return await work if self.awaited else work


class Exchange:
    """One request of an SDK, on its way through the chain.

    With no policy to edit it, the SDK gets the provider's own bytes, and its errors, less any credential in them.
    """

    def __init__(self, active: ActiveRun, found: ModelRequest, request: Any, sender: Sender) -> None:
        self._active = active
        self._request = request
        self._sender = sender
        is_signed = request.headers.get("authorization", "").startswith("AWS")
        self._call = call = SdkCall(active, found, is_signed=is_signed)
        self._found = found
        self._retries = call.run.agent.settings.models.retries
        self._began = time.perf_counter()
        self._response: Any = None
        """The provider's, from the last try."""
        self._raised: Exception | None = None
        self._source: Any = None
        """The response's bytes, if it is a stream."""
        self._reader: StreamReader | None = None
        self._is_open = False
        """The SDK has been given the stream's response."""

    async def answer(self) -> Any:
        """Give the response to a request that asks for no stream."""
        try:
            return self._whole(await self._pass_chain())
        finally:
            await self.close()

    async def relay(self) -> None:
        """Emit the response to a request for a stream. Unless that is closed, it is followed by its bytes."""
        call, failure = self._call, await self._pass_chain()
        is_stream = bool(self._reader) if self._response is not None else not failure or failure.status_code < 300
        if not is_stream:
            await Emit(self._whole(failure))
            return
        if self._reader and not (call.withheld or (failure and call.withholds_calls)):
            rest = self._reader.held
        elif failure:
            # What was held back has passed no guardrail.
            rest = [call.format.error_event.format(failure.text).encode()]
        else:
            rest = list(call.format.events(call.reply_body(), call.request.body))
        await self._emit(rest)
        # A connection that has been read to its end can be used again.
        with contextlib.suppress(self._sender.http.TransportError):
            while self._source is not None and await self._sender.result(self._next_chunk()) is not None:
                pass

    def response_with(self, **body: Any) -> Any:
        """Give a response like the provider's, with other bytes."""
        http, real = self._sender.http, self._response
        if real is None:
            kind = "text/event-stream" if "stream" in body else "application/json"
            response = http.Response(body.pop("status", 200), headers={"content-type": kind}, **body)
        else:
            headers = headers_for_other_bytes(real)
            response = http.Response(real.status_code, headers=headers, extensions=real.extensions, **body)
        response.request = self._request
        response.elapsed = datetime.timedelta(seconds=time.perf_counter() - self._began)
        return response

    async def close(self) -> None:
        if (response := self._response) is not None and not response.is_closed:
            await self._sender.result(response.aclose() if self._sender.awaited else response.close())

    async def _pass_chain(self) -> ProviderError | None:
        """Give the error with which the provider has answered, if it has."""
        call, chains = self._call, self._active.chains
        if (earlier := self._request.headers.get("x-stainless-retry-count", "0")).isdecimal() and int(earlier):
            if spent := _SPENT.get():
                raise spent
            call.refunded, call.step.try_number = True, min(int(earlier), 1000) + 1
        elif _SPENT.get():
            _SPENT.set(None)
        if not call.format.is_embedding:
            notices.name_unapplied(self._active, call)
        try:
            await (chains.internal if call.format.is_embedding else chains.model).run(call, self._try)
        except ProviderError as error:
            return error
        except ProviderUnreachable as error:
            raised = self._raised or self._sender.http.ConnectError(str(error), request=self._request)
        else:
            return None
        # No header can tell an SDK not to try again after this, so each of its own tries gets the same error.
        if self._retries is not None and not self._is_open:
            _SPENT.set(raised)
        raise raised

    async def _try(self) -> None:
        call, http = self._call, self._sender.http
        if call.input is not call.sent:
            call.input = call.sent
            unsent = f"{call.step.name} is called through its provider's SDK, so a policy's edit of its request is lost"
            notices.say_once(self._active, call, unsent)
        await self.close()
        self._response = self._source = self._raised = self._reader = None
        try:
            await self._ask(TryTimeout(call, self._active.bridge))
            return
        except ProviderError:
            raise
        except TimeoutError as error:
            self._raised = http.ReadTimeout(str(error), request=self._request)
        except Exception as error:
            self._raised = error
        Credentials(self._request).remove_from(self._raised)
        kind = ProviderTimeout if isinstance(self._raised, http.TimeoutException) else ProviderUnreachable
        raise kind(self._raised)

    async def _ask(self, timeout: TryTimeout) -> None:
        call = self._call
        request = self._request if call.request is self._found else self._with_body(call.request.body)
        may_edit = call.needs_usage and call.relayed and not call.is_signed
        counted = call.format.asking_for_usage(call.request.body) if may_edit else None
        response = await self._send(self._with_body(counted) if counted else request, timeout)
        if counted and response.status_code in (400, 422) and b"stream_options" in response.content:
            counted, response = None, await self._send(request, timeout)
        if not response.is_success:
            if (text := Credentials(request).redact(response.text)) != response.text:
                self._response = self.response_with(content=text)
            raise ProviderError(response, text)
        if self._source is None:
            self._take(lambda: loads(response.content))
            return
        self._reader = reader = StreamReader(call, hides_usage=bool(counted), may_retry=bool(self._retries))
        try:
            if not reader.is_holding:
                await self._emit([])
            while not reader.is_over:
                if events := reader.feed(await timeout.run(self._next_chunk)):
                    await self._emit(events)
            if reader.error:
                credentials = Credentials(request)
                reader.held[-1] = credentials.redact(reader.held[-1].decode(errors="replace")).encode()
                raise ProviderError(response, credentials.redact(reader.error))
        except BaseException:
            # What has come so far is the best measure of what it costs.
            with contextlib.suppress(*MISSHAPEN):
                call.take(reader.assembler.body())
            raise
        self._take(reader.assembler.body, is_readable=reader.is_readable)

    async def _send(self, request: Any, timeout: TryTimeout) -> Any:
        """Give the response, with its body read unless that is a stream."""
        send, wants_stream = self._sender.send, self._call.relayed

        def is_stream(response: Any) -> bool:
            return wants_stream and response.is_success and "json" not in response.headers.get("content-type", "")

        def fetch() -> None:
            response = send(request)
            opened.append(response)
            if not is_stream(response):
                response.read()

        async def afetch() -> None:
            opened.append(response := await send(request))
            if not is_stream(response):
                await response.aread()

        opened: list[Any] = []
        try:
            await timeout.run(afetch if self._sender.awaited else fetch)
        finally:
            self._response = opened[0] if opened else None
        if is_stream(response := opened[0]):
            self._source = response.aiter_bytes() if self._sender.awaited else response.iter_bytes()
        return response

    def _take(self, read: Callable[[], Json], *, is_readable: bool = True) -> None:
        """A reply that cannot be read is charged as an estimate, and reaches the SDK unless a guardrail is set."""
        call, unguardable = self._call, None
        try:
            call.take(body := read())
            unguardable = call.format.unguardable(body)
        except MISSHAPEN:
            is_readable = False
        call.is_replayable &= is_readable
        if call.detached or call.format.is_embedding:
            return
        if not is_readable:
            notices.fail_closed(self._active, call, f"the reply of {call.step.name}, which is in no known form")
            call.withheld = False
        elif unguardable:
            stage, part = unguardable
            notices.fail_closed(self._active, call, f"{part} in the reply of {call.step.name}", stage)

    def _whole(self, failure: ProviderError | None) -> Any:
        response = self._response
        if failure is None:
            is_the_providers = response is not None and not self._call.is_amended
            return response if is_the_providers else self.response_with(content=dumps(self._call.reply_body()))
        if response is None:
            response = self.response_with(status=failure.status_code, content=failure.text)
        # A replayed error must leave the SDK the choice that it had, or it would make a try that has no stored reply.
        if verdict := failure.headers.get(SHOULD_RETRY) if self._retries is None else "false":
            response.headers[SHOULD_RETRY] = verdict
        return response

    async def _emit(self, events: list[bytes]) -> None:
        call = self._call
        call.delivered = True
        call.site.open_streams.add(call)
        try:
            if not self._is_open:
                self._is_open = True
                await Emit(None)
            if events:
                await Emit(b"".join(events))
        finally:
            call.site.open_streams.discard(call)

    def _next_chunk(self) -> Any:
        return anext(self._source, None) if self._sender.awaited else next(self._source, None)

    def _with_body(self, body: Json) -> Any:
        old = self._request
        headers = [(name, value) for name, value in old.headers.multi_items() if name != "content-length"]
        return self._sender.http.Request(
            "POST", old.url, headers=headers, content=dumps(body), extensions=old.extensions
        )
