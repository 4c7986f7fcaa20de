"""The end of the model chain: one try at a provider, whole or streamed, and what the graph then gets."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Protocol

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from stepwell_scheduler.calls.call import CURRENT_CALL
from stepwell_scheduler.calls.chain import Chain
from stepwell_scheduler.calls.credentials import Credentials
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.concurrency.blocking import is_blocking
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.concurrency.lockstep import Emit, aiterate, iterate
from stepwell_scheduler.engine import providers
from stepwell_scheduler.engine.langchain_calls import ChatModelCall
from stepwell_scheduler.engine.replayed_model import ReplayedModel
from stepwell_scheduler.engine.watching import ReplyTap

_END = object()


class Stream(Protocol):
    """One of the forms in which LangChain streams a reply."""

    def open(self, model: Any, call: ModelCall, tap: ReplyTap) -> Any:
        """Begin a try, and give its generator, sync or async."""

    def read(self, item: Any) -> tuple[str, bool]:
        """Give an item's text, and whether it must wait for the chain's verdict, as a piece of a tool call must."""

    def reply(self) -> BaseMessage | None: ...

    def items_of(self, reply: BaseMessage) -> Sequence[Any]: ...

    def deliver(self, item: Any) -> Any:
        """Give the item, as the graph is about to read it."""


async def generate(
    chain: Chain[ModelCall], call: ChatModelCall, original: Callable[..., Any], callbacks: Any, run: dict[str, Any]
) -> LLMResult:
    tap = None

    async def invoke() -> LLMResult:
        nonlocal tap
        model, timeout = providers.prepared(call), TryTimeout(call, call.bridge)
        tapped = (tap := ReplyTap(call)).attach(callbacks)
        result: LLMResult = await timeout.run(
            lambda: original(model, [call.input], callbacks=tapped, **run, **call.options)
        )
        call.replies = [choice.message for choice in result.generations[0] if isinstance(choice, ChatGeneration)]
        return result

    result: LLMResult = await _run(chain, call, invoke)
    if tap:
        tap.show_rest()
    result.generations[0][:] = itertools.starmap(_as_choice, itertools.zip_longest(result.generations[0], call.replies))
    return result


async def _run(chain: Chain[ModelCall], call: ChatModelCall, invoke: Callable[[], Awaitable[Any]]) -> Any:
    """Pass the chain. A call that it replays then goes through LangChain with a stand-in, and keeps its replies."""
    result = await chain.run(call, invoke)
    if call.step.replayed:
        call.model, call.options, call.withheld, replies = ReplayedModel.of(call), {}, True, call.replies
        result, call.replies = await invoke(), replies
    return result


def _as_choice(choice: Any, reply: BaseMessage) -> Any:
    """Give the choice, with the reply that the chain has left in its place."""
    if choice and choice.message is reply:
        return choice
    return ChatGeneration(message=reply, generation_info=choice and choice.generation_info)


def relay(chain: Chain[ModelCall], call: ChatModelCall, stream: Stream, *, awaited: bool) -> Any:
    call.relayed = True
    held: list[Any] = []
    tap = None

    async def invoke() -> BaseMessage | None:
        nonlocal tap
        source = stream.open(providers.prepared(call), call, own := ReplyTap(call, tap))
        timeout = TryTimeout(call, call.bridge)
        if not call.probing:
            tap, held[:] = own, ()
        while (item := await timeout.run(lambda: anext(source, _END) if awaited else next(source, _END))) is not _END:
            text, waits = stream.read(item)
            call.streamed += len(text)
            if call.probing:
                continue
            if held or waits or call.withheld:
                held.append(item)
            else:
                call.delivered |= bool(text)
                call.site.open_streams.add(call)
                try:
                    await Emit(item)
                finally:
                    call.site.open_streams.discard(call)
        call.replies = [reply] if (reply := stream.reply()) else []
        return reply

    async def pass_chain() -> None:
        sent = await _run(chain, call, invoke)
        if tap:
            tap.show_rest()
        if call.withheld and call.replies and call.replies[0] is not sent:
            held[:] = stream.items_of(call.replies[0])

    async def relay_async() -> AsyncIterator[Any]:
        async with contextlib.aclosing(aiterate(pass_chain())) as items:
            async for item in items:
                yield stream.deliver(item)
        for item in held:
            yield stream.deliver(item)

    def relay_sync() -> Iterator[Any]:
        with contextlib.closing(iterate(pass_chain())) as items:
            yield from map(stream.deliver, items)
        yield from map(stream.deliver, held)

    return relay_async() if awaited else relay_sync()


class TryTimeout:
    """Limits the time that one try spends waiting for its provider."""

    def __init__(self, call: ModelCall, bridge: Bridge) -> None:
        call.ran = True
        self._call = call
        self._bridge = bridge
        self._left = call.run.agent.settings.models.timeout

    async def run(self, work: Callable[[], Any]) -> Any:
        call, start, inside = self._call, time.monotonic(), CURRENT_CALL.set(self._call)
        try:
            if is_blocking():
                # A thread cannot be cancelled, so the call gets one that can be left behind.
                future = self._bridge.in_thread(work)
                if concurrent.futures.wait([future], max(self._left, 0)).done:
                    return future.result()
                self._bridge.abandon(future)
            else:
                try:
                    async with asyncio.timeout(self._left) as limit:
                        return await work()
                except TimeoutError:
                    if not limit.expired():
                        raise
            setting, seconds = (
                f"agents.{call.run.agent.name}.models.timeout",
                call.run.agent.settings.models.timeout,
            )
            raise TimeoutError(f"{call.step.name} did not finish its reply in {seconds:g} s, which is {setting}")
        except Exception as error:
            Credentials(call.request_sent, call.model).remove_from(error)
            raise
        finally:
            self._left -= time.monotonic() - start
            CURRENT_CALL.reset(inside)
