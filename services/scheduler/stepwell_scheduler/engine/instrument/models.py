"""Hands every LangChain chat model call inside a run to the model chain.

A callback handler could watch a call, but could not make it wait, or stop it.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from stepwell_scheduler.calls.call import INTERNAL_TAG, PARENT, SCOPE, ModelCall, current_config, current_scope
from stepwell_scheduler.concurrency.bridge import run_blocking
from stepwell_scheduler.engine import model_calls as exchanges
from stepwell_scheduler.engine import streams

Method = Callable[..., Any]
_RUN_OPTIONS = ("tags", "metadata", "run_name", "run_id")


def instrument_models() -> None:
    # `stream_events(version="v3")` bypasses the four public methods, and reaches the provider through the last two.
    for name, wrap in (
        *(("generate", _wrap_generate), ("agenerate", _wrap_generate)),
        *(("stream", _wrap_stream), ("astream", _wrap_stream)),
        *(("_iter_v2_events", _wrap_events), ("_aiter_v2_events", _wrap_events)),
    ):
        original = inspect.unwrap(getattr(BaseChatModel, name))
        setattr(BaseChatModel, name, functools.wraps(original)(wrap(original)))


def _wrap_generate(original: Method) -> Method:
    awaited = inspect.iscoroutinefunction(original)

    async def perform(model: Any, prompts: Any, callbacks: Any, options: dict[str, Any]) -> LLMResult:
        run, results = {key: options.pop(key) for key in _RUN_OPTIONS if key in options}, []
        for messages in prompts:
            call = _as_call(model, messages, options, run.get("tags"))
            links = call.scope.chains.internal if call.internal else call.scope.chains.model
            results.append(await exchanges.generate(links, call, original, callbacks, run))
        if len(results) == 1:
            return results[0]
        combined = model._combine_llm_outputs([result.llm_output for result in results])
        return LLMResult(generations=[result.generations[0] for result in results], llm_output=combined)

    def generate(model: Any, messages: Any, stop: Any = None, callbacks: Any = None, **options: Any) -> Any:
        if _passes_through():
            return original(model, messages, stop, callbacks, **options)
        work = perform(model, messages, callbacks, options | {"stop": stop})
        return work if awaited else run_blocking(work)

    async def agenerate(*args: Any, **options: Any) -> Any:
        return await generate(*args, **options)

    return agenerate if awaited else generate


def _wrap_stream(original: Method) -> Method:
    def stream(model: Any, input: Any, config: Any = None, **options: Any) -> Any:
        if _passes_through():
            return original(model, input, config, **options)
        call = _as_call(model, model._convert_input(input).to_messages(), options, (config or {}).get("tags"))
        form = streams.Chunks(original, config)
        return exchanges.relay(call.scope.chains.model, call, form, awaited=inspect.isasyncgenfunction(original))

    return stream


def _wrap_events(original: Method) -> Method:
    def events(model: Any, messages: list[BaseMessage], *, run_manager: Any, stream: Any, **options: Any) -> Any:
        if _passes_through():
            return original(model, messages, run_manager=run_manager, stream=stream, **options)
        call, form = _as_call(model, messages, options, None), streams.Events(original, run_manager, stream)
        return exchanges.relay(call.scope.chains.model, call, form, awaited=inspect.isasyncgenfunction(original))

    return events


def _passes_through() -> bool:
    """Outside a run; or inside a model call, as when `stream` falls back on `generate`, or one model wraps another."""
    return current_scope() is None or isinstance(PARENT.get(), ModelCall)


def _as_call(model: Any, messages: list[BaseMessage], options: dict[str, Any], tags: Any) -> ModelCall:
    scope, config = SCOPE.get(), current_config()
    assert scope is not None
    call = ModelCall(scope, model, config, messages, options)
    call.internal = INTERNAL_TAG in (tags or ())
    call.counts = not call.internal
    return call
