"""Shows a model call's receipt the JSON that its provider's SDK has just decoded, so that nothing is parsed twice.

These are private names of the SDKs. Where a release lacks one, its calls are metered from LangChain's replies.
"""

import contextlib
import functools
import inspect
from typing import Any

from stepwell_scheduler.engine.compat import Function, Hook
from stepwell_scheduler.engine.sdks.on_import import on_import
from stepwell_scheduler.policies.budgets.receipts import current_receipt

_GEMINI_FIELDS: dict[str, Any] = {
    **dict.fromkeys(["usage_metadata", "model_version", "prompt_feedback"], True),
    "candidates": {
        "__all__": {
            "finish_reason": True,
            "content": {"parts": {"__all__": {"text"}}},
            "grounding_metadata": {"web_search_queries"},
        }
    },
}


def instrument_sdk_usage() -> None:
    on_import("openai._base_client", _watch_client)
    on_import("openai.lib.streaming.chat", _read_parsed_streams_to_their_end)
    on_import("anthropic._base_client", _watch_client)
    on_import("google.genai.types", _watch_gemini)


def _watch_client(module: Any) -> None:
    def make(original: Function) -> Function:
        def process(client: Any, *args: Any, **given: Any) -> Any:
            if receipt := current_receipt():
                receipt.read(given.get("response"), given.get("data"))
            return original(client, *args, **given)

        return process

    Hook(module.BaseClient, "_process_response_data").wrap(make)


def _watch_gemini(module: Any) -> None:
    def make(original: Function) -> Function:
        def convert(kind: type, *args: Any, **given: Any) -> Any:
            reply = original(kind, *args, **given)
            if receipt := current_receipt():
                data = reply.model_dump(by_alias=True, exclude_none=True, include=_GEMINI_FIELDS, warnings=False)
                receipt.read(reply.response_id, data)
            return reply

        return convert

    kind = module.GenerateContentResponse
    original = inspect.unwrap(kind._from_response.__func__)
    kind._from_response = classmethod(functools.wraps(original)(make(original)))


def _read_parsed_streams_to_their_end(module: Any) -> None:
    """OpenAI's SDK raises as soon as structured output ends badly, one chunk before the one that has the usage."""

    def rest_of(stream: Any) -> Any:
        receipt = current_receipt()
        is_owed = receipt and any(one.finished and not one.usage for one in receipt.responses)
        return stream._raw_stream if is_owed else None

    def make(original: Function) -> Function:
        def close(stream: Any) -> None:
            with contextlib.suppress(Exception):
                list(rest_of(stream) or ())
            original(stream)

        return close

    def amake(original: Function) -> Function:
        async def close(stream: Any) -> None:
            try:
                with contextlib.suppress(Exception):
                    if rest := rest_of(stream):
                        [_ async for _ in rest]
            finally:
                await original(stream)

        return close

    Hook(module.ChatCompletionStream, "close").wrap(make)
    Hook(module.AsyncChatCompletionStream, "close").wrap(amake)
