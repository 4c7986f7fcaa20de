"""Hands every LangChain chat model call inside a run to the model chain.

A callback handler could watch a call, but could not make it wait, or stop it.
"""

import inspect
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from stepwell_scheduler.calls.call import CURRENT_CALL, INTERNAL_TAG
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.concurrency.blocking import run_blocking
from stepwell_scheduler.engine import compat, model_calls, streams, watching
from stepwell_scheduler.engine.active_run import ActiveRun, current_run
from stepwell_scheduler.engine.langchain_calls import ChatModelCall

_RUN_OPTIONS = ("tags", "metadata", "run_name", "run_id")


def instrument_models() -> None:
    for name in ("generate", "agenerate"):
        compat.Hook(BaseChatModel, name).wrap(_wrap_generate)
    for name in ("stream", "astream"):
        compat.Hook(BaseChatModel, name).wrap(_wrap_stream)
    for hook in compat.STREAM_MODEL_EVENTS:
        hook.wrap(_wrap_events)
    compat.Hook(AsyncCallbackManagerForLLMRun, "on_llm_new_token").wrap(watching.shorten_dispatch)


def _wrap_generate(original: compat.Function) -> compat.Function:
    awaited = inspect.iscoroutinefunction(original)

    async def perform(
        active: ActiveRun, model: Any, prompts: Any, callbacks: Any, options: dict[str, Any]
    ) -> LLMResult:
        run, results = {key: options.pop(key) for key in _RUN_OPTIONS if key in options}, []
        is_internal = INTERNAL_TAG in (run.get("tags") or ())
        for messages in prompts:
            call = ChatModelCall(active, model, messages, options)
            call.counts = not is_internal
            chain = active.chains.internal if is_internal else active.chains.model
            results.append(await model_calls.generate(chain, call, original, callbacks, run))
        if len(results) == 1:
            return results[0]
        combined = compat.combine_outputs(model, [result.llm_output for result in results])
        return LLMResult(generations=[result.generations[0] for result in results], llm_output=combined)

    def generate(model: Any, messages: Any, stop: Any = None, callbacks: Any = None, **options: Any) -> Any:
        if (active := _run_to_join()) is None:
            return original(model, messages, stop, callbacks, **options)
        work = perform(active, model, messages, callbacks, options | {"stop": stop})
        return work if awaited else run_blocking(work)

    async def agenerate(*args: Any, **options: Any) -> Any:
        return await generate(*args, **options)

    return agenerate if awaited else generate


def _wrap_stream(original: compat.Function) -> compat.Function:
    def stream(model: Any, input: Any, config: Any = None, **options: Any) -> Any:
        if (active := _run_to_join()) is None:
            return original(model, input, config, **options)
        call = ChatModelCall(active, model, compat.to_messages(model, input), options)
        form = streams.Chunks(original, config)
        return model_calls.relay(active.chains.model, call, form, awaited=inspect.isasyncgenfunction(original))

    return stream


def _wrap_events(original: compat.Function) -> compat.Function:
    def events(model: Any, messages: list[BaseMessage], *, run_manager: Any, stream: Any, **options: Any) -> Any:
        if (active := _run_to_join()) is None:
            return original(model, messages, run_manager=run_manager, stream=stream, **options)
        call, form = ChatModelCall(active, model, messages, options), streams.Events(original, run_manager, stream)
        return model_calls.relay(active.chains.model, call, form, awaited=inspect.isasyncgenfunction(original))

    return events


def _run_to_join() -> ActiveRun | None:
    """Give None outside a run, and inside a model call, as when `stream` falls back on `generate`."""
    active = current_run()
    return None if isinstance(CURRENT_CALL.get(), ModelCall) else active
