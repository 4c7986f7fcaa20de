"""The end of the model chain: one try at a provider, whole or streamed, and what the graph then gets."""

import asyncio
import concurrent.futures
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Protocol

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from stepwell_scheduler.bridge import is_blocking
from stepwell_scheduler.calls import providers
from stepwell_scheduler.calls.call import PARENT, Link, ModelCall, Next, run_chain
from stepwell_scheduler.calls.lockstep import Emit, aiterate, iterate

_END = object()


class Stream(Protocol):
    """One of the forms in which LangChain streams a reply."""

    @property
    def message_id(self) -> str | None:
        """Once an item has been read."""

    def open(self, model: Any, call: ModelCall) -> Any:
        """Begin a try, and give its generator, sync or async."""

    def read(self, item: Any) -> tuple[str, bool]:
        """An item's text, and whether it must wait for the chain's verdict, as a piece of a tool call must."""

    def reply(self) -> BaseMessage | None: ...

    def items_of(self, reply: BaseMessage) -> Sequence[Any]: ...

    def deliver(self, item: Any) -> Any:
        """The item, as the graph is about to read it."""


async def generate(
    links: Sequence[Link[ModelCall]], call: ModelCall, original: Callable[..., Any], callbacks: Any, run: dict[str, Any]
) -> LLMResult:
    async def invoke() -> LLMResult:
        tapped = (
            callbacks
            if call.silent or not call.scope.agent.settings.models.stream
            else _with_handler(callbacks, _Tap(call))
        )
        model, clock = providers.prepared(call.model), _Clock(call)
        result: LLMResult = await clock.run(
            lambda: original(model, [call.input], callbacks=tapped, **run, **call.options)
        )
        call.replies = [choice.message for choice in result.generations[0][:1] if isinstance(choice, ChatGeneration)]
        providers.restore_usage(call)
        return result

    result: LLMResult = await _announce(links, call, invoke)
    for choice, reply in zip(result.generations[0], call.replies, strict=False):
        if isinstance(choice, ChatGeneration) and choice.message is not reply:
            result.generations[0][:] = [ChatGeneration(message=reply, generation_info=choice.generation_info)]
    return result


def relay(links: Sequence[Link[ModelCall]], call: ModelCall, stream: Stream, *, awaited: bool) -> Any:
    call.relayed = True
    held: list[Any] = []

    async def invoke() -> BaseMessage | None:
        held.clear()
        source, clock = stream.open(providers.prepared(call.model), call), _Clock(call)
        while (item := await clock.run(lambda: anext(source, _END) if awaited else next(source, _END))) is not _END:
            text, waits = stream.read(item)
            call.token(text, stream.message_id)
            if held or waits or call.withheld:
                held.append(item)
            else:
                call.delivered |= bool(text)
                call.scope.being_read.add(call)
                try:
                    await Emit(item)
                finally:
                    call.scope.being_read.discard(call)
        call.replies = [reply] if (reply := stream.reply()) else []
        return reply

    async def chain() -> None:
        sent = await _announce(links, call, invoke)
        if call.withheld and call.replies and call.replies[0] is not sent:
            held[:] = stream.items_of(call.replies[0])

    async def relay_async() -> AsyncIterator[Any]:
        async with contextlib.aclosing(aiterate(chain())) as items:
            async for item in items:
                yield stream.deliver(item)
        for item in held:
            yield stream.deliver(item)

    def relay_sync() -> Iterator[Any]:
        with contextlib.closing(iterate(chain())) as items:
            yield from map(stream.deliver, items)
        yield from map(stream.deliver, held)

    return relay_async() if awaited else relay_sync()


async def _announce(links: Sequence[Link[ModelCall]], call: ModelCall, invoke: Next) -> Any:
    """Run the chain. Watchers then get, in one piece, a reply that was withheld or that its model did not stream."""
    result = await run_chain(links, call, invoke)
    unheard = (call.withheld or not call.streamed) and not call.silent
    if unheard and (text := "".join(reply.text for reply in call.replies)):
        call.tell(text, call.replies[0].id, first=True)
    return result


class _Clock:
    """The time that one try may spend waiting for its provider."""

    def __init__(self, call: ModelCall) -> None:
        call.ran = True
        self._call = call
        self._left = call.scope.agent.settings.models.timeout

    async def run(self, work: Callable[[], Any]) -> Any:
        call, start, inside = self._call, time.monotonic(), PARENT.set(self._call)
        try:
            if is_blocking():
                # A thread cannot be cancelled, so the call gets one that can be left behind.
                future = call.scope.bridge.in_thread(work)
                if concurrent.futures.wait([future], max(self._left, 0)).done:
                    return future.result()
                call.scope.bridge.abandon(future)
            else:
                try:
                    async with asyncio.timeout(self._left) as limit:
                        return await work()
                except TimeoutError:
                    if not limit.expired():
                        raise
            setting, seconds = (
                f"agents.{call.scope.agent.name}.models.timeout",
                call.scope.agent.settings.models.timeout,
            )
            raise TimeoutError(f"{call.step.name} did not finish its reply in {seconds:g} s, which is {setting}")
        finally:
            self._left -= time.monotonic() - start
            PARENT.reset(inside)


class _Tap(BaseCallbackHandler):
    """Its `tap_` methods are how LangChain knows that someone wants tokens, and makes `generate` stream."""

    run_inline = True

    def __init__(self, call: ModelCall) -> None:
        self._call = call
        self._step = call.step

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        # A try that timed out can still be streaming on its thread.
        if self._call.step is self._step and not self._step.HasField("duration"):
            self._call.token(token if isinstance(token, str) else chunk.text, chunk and chunk.message.id)

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Without this, LangChain would render the whole conversation as text for `on_llm_start`."""

    def tap_output_iter(self, run_id: object, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def _with_handler(callbacks: Any, handler: BaseCallbackHandler) -> Any:
    if not isinstance(callbacks, BaseCallbackManager):
        return [*(callbacks or ()), handler]
    manager = callbacks.copy()
    manager.add_handler(handler, inherit=False)
    return manager
