"""Hands every LangChain chat model call inside a run to the model chain.

A callback handler could watch a call, but could not make it wait, or stop it.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM

from stepwell_scheduler.bridge import run_blocking
from stepwell_scheduler.calls.call import PARENT, SCOPE, ModelCall, run_chain
from stepwell_scheduler.calls.chains import MODEL_CHAIN
from stepwell_scheduler.calls.lockstep import Emit, aiterate, iterate

Method = Callable[..., Any]
_END = object()


def instrument_models() -> None:
    # `stream_events(version="v3")` bypasses the four public methods, and reaches the provider through the last two.
    for name, wrap in (
        *(("generate", _wrap_generate), ("agenerate", _wrap_generate)),
        *(("stream", _wrap_stream), ("astream", _wrap_stream)),
        *(("_iter_v2_events", _wrap_events), ("_aiter_v2_events", _wrap_events)),
    ):
        original = inspect.unwrap(getattr(BaseChatModel, name))
        setattr(BaseChatModel, name, functools.wraps(original)(wrap(original)))


class _Tap(BaseCallbackHandler):
    """Its `tap_` methods are how LangChain knows that someone wants tokens, and makes `generate` stream."""

    run_inline = True

    def __init__(self, call: ModelCall) -> None:
        self._call = call

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._call.token(token if isinstance(token, str) else chunk.text)

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Without this, LangChain would render the whole conversation as text for `on_llm_start`."""

    def tap_output_iter(self, run_id: object, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def _wrap_generate(original: Method) -> Method:
    awaited = inspect.iscoroutinefunction(original)

    async def perform(model: Any, messages: Any, stop: Any, callbacks: Any, options: dict[str, Any]) -> Any:
        call = _as_call(model, [one for batch in messages for one in batch], options, options.get("tags"), callbacks)

        async def invoke() -> Any:
            tapped = callbacks if call.silent or len(messages) > 1 else _with_handler(callbacks, _Tap(call))
            with _inside(call):
                result = original(_reporting_usage(model), messages, stop, tapped, **options)
                result = await result if awaited else result
            call.replies = [choices[0].message for choices in result.generations if choices]
            return result

        return await run_chain(MODEL_CHAIN, call, invoke)

    def generate(model: Any, messages: Any, stop: Any = None, callbacks: Any = None, **options: Any) -> Any:
        if _passes_through():
            return original(model, messages, stop, callbacks, **options)
        work = perform(model, messages, stop, callbacks, options)
        return work if awaited else run_blocking(work)

    async def agenerate(*args: Any, **options: Any) -> Any:
        return await generate(*args, **options)

    return agenerate if awaited else generate


def _wrap_stream(original: Method) -> Method:
    def stream(model: Any, input: Any, config: Any = None, **options: Any) -> Any:
        if _passes_through():
            return original(model, input, config, **options)
        given, chunks = config or {}, list[BaseMessage]()
        call = _as_call(model, model._convert_input(input).to_messages(), options, given.get("tags"), None)

        def see(chunk: BaseMessage) -> None:
            chunks.append(chunk)
            call.token(chunk.text)

        def reply() -> BaseMessage | None:
            pieces = [chunk for chunk in chunks if isinstance(chunk, AIMessageChunk)]
            return add_ai_message_chunks(*pieces) if pieces else next(iter(chunks), None)

        return _relay(call, original(_reporting_usage(model), input, config, **options), see, reply)

    return stream


def _wrap_events(original: Method) -> Method:
    def events(model: Any, messages: list[BaseMessage], **options: Any) -> Any:
        if _passes_through():
            return original(model, messages, **options)
        call = _as_call(model, messages, options, None, options["run_manager"])

        def see(event: dict[str, Any]) -> None:
            if event.get("delta", {}).get("type") == "text-delta":
                call.token(event["delta"]["text"])

        source = original(_reporting_usage(model), messages, **options)
        return _relay(call, source, see, lambda: options["stream"].output_message)

    return events


def _relay(
    call: ModelCall, source: Any, see: Callable[[Any], None], reply: Callable[[], BaseMessage | None]
) -> Iterator[Any] | AsyncIterator[Any]:
    awaited, tail = inspect.isasyncgen(source), list[Any]()

    async def invoke() -> None:
        while True:
            with _inside(call):
                item = await anext(source, _END) if awaited else next(source, _END)
            if item is _END:
                call.replies = [whole] if (whole := reply()) else []
                return
            see(item)
            # A reader of events stops at this one, so the step must end first.
            if tail or (isinstance(item, dict) and item["event"] == "message-finish"):
                tail.append(item)
            else:
                await Emit(item)

    async def chain() -> None:
        await run_chain(MODEL_CHAIN, call, invoke)

    async def relay_async() -> AsyncIterator[Any]:
        async with contextlib.aclosing(source), contextlib.aclosing(aiterate(chain())) as items:
            async for item in items:
                yield item
        for item in tail:
            yield item

    def relay() -> Iterator[Any]:
        with contextlib.closing(source):
            yield from iterate(chain())
        yield from tail

    return relay_async() if awaited else relay()


def _passes_through() -> bool:
    """Outside a run; or inside a model call, as when `stream` falls back on `generate`, or one model wraps another."""
    return SCOPE.get() is None or isinstance(PARENT.get(), ModelCall)


def _as_call(model: Any, messages: list[BaseMessage], options: dict[str, Any], tags: Any, manager: Any) -> ModelCall:
    scope, config = SCOPE.get(), var_child_runnable_config.get() or {}
    assert scope is not None
    names = (options.get("model"), getattr(model, "model_name", None), getattr(model, "model", None))
    name = next((one for one in names if isinstance(one, str)), type(model).__name__)
    call = ModelCall(scope, name, config, messages)
    all_tags: Sequence[Any] = (tags, model.tags, config.get("tags"), getattr(manager, "tags", None))
    call.silent = any(TAG_NOSTREAM in some for some in all_tags if some)
    return call


@contextlib.contextmanager
def _inside(call: ModelCall) -> Iterator[None]:
    token = PARENT.set(call)
    try:
        yield
    finally:
        PARENT.reset(token)


def _with_handler(callbacks: Any, handler: BaseCallbackHandler) -> Any:
    if not isinstance(callbacks, BaseCallbackManager):
        return [*(callbacks or ()), handler]
    manager = callbacks.copy()
    manager.add_handler(handler, inherit=False)
    return manager


def _reporting_usage(model: Any) -> Any:
    """ChatOpenAI asks for a stream's usage only from OpenAI's own address, unless told to."""
    unset = "stream_usage" in model.__dict__ and model.stream_usage is None
    return model.model_copy(update={"stream_usage": True}) if unset else model
