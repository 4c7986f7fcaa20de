"""What differs between providers' chat models, as far as their public fields and replies show it."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from stepwell_scheduler.imports import loaded_class

LENGTH_STOPS = frozenset({"length", "max_tokens", "model_context_window_exceeded", "incomplete"})
FAILED_STOPS = frozenset({"error", "failed", "insufficient_system_resource"})
"""With these, a reply with status 200 says that its server failed midway."""

_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_FILTER_STOPS = frozenset(
    {"content_filter", "content_filtered", "guardrail_intervened", "refusal", "safety", "blocklist", "recitation"}
    | {"prohibited_content", "spii", "language", "image_safety", "image_prohibited_content", "image_recitation"}
)
_NATURAL_STOPS = frozenset(
    {"stop", "end_turn", "stop_sequence", "completed", "tool_calls", "tool_use", "function_call"}
)
_OUTPUT_CAPS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens", "num_predict")


def is_openai(model: object) -> bool:
    """Say whether it uses OpenAI's SDK, as Azure's, DeepSeek's and xAI's models do too."""
    return loaded_class("langchain_openai.chat_models.base", "BaseChatOpenAI") in type(model).__mro__


def is_anthropic(model: object) -> bool:
    return loaded_class("langchain_anthropic.chat_models", "ChatAnthropic") in type(model).__mro__


def is_gemini(model: object) -> bool:
    return loaded_class("langchain_google_genai.chat_models", "ChatGoogleGenerativeAI") in type(model).__mro__


def provider_of(model: object) -> str | None:
    """Give the `model_provider` of replies in the format that the model speaks, if that is one of the three known."""
    return next((name for name, speaks in PROVIDERS.items() if speaks(model)), None)


PROVIDERS = {"openai": is_openai, "anthropic": is_anthropic, "google_genai": is_gemini}


def is_compatible_client(model: object) -> bool:
    """Say whether it speaks a protocol that many servers imitate."""
    return is_openai(model) or is_anthropic(model)


def continues_on_server(model: Any, options: Mapping[str, Any]) -> bool:
    """Say whether it sends only what follows the last reply, with that reply's id."""
    names = ("use_previous_response_id", "use_previous_interaction_id")
    return any(source.get(name) for source in (options, vars(model)) for name in names)


def output_cap(model: Any, options: Mapping[str, Any]) -> int | None:
    """Give the most tokens that a reply may have, if the call or the model says."""
    caps = filter(None, (*map(options.get, _OUTPUT_CAPS), *map(vars(model).get, _OUTPUT_CAPS)))
    return next((cap for cap in caps if isinstance(cap, int) and cap > 0), None)


def stop_reasons(reply: BaseMessage) -> set[str]:
    metadata = reply.response_metadata
    # Gemini answers a prompt that it blocks with no candidate, and so with no finish reason.
    if isinstance(feedback := metadata.get("prompt_feedback"), dict) and feedback.get("block_reason"):
        return {"content_filter"}
    return {str(reason).lower() for reason in filter(None, map(metadata.get, _STOP_KEYS))}


def finish_reason(reply: BaseMessage) -> str:
    """Say why a reply ended, in OpenTelemetry's word if it has one. It is empty if the provider does not say."""
    reasons = stop_reasons(reply) - {"none"}
    # OpenAI's Responses API calls a filtered reply "incomplete" too.
    if reasons & _FILTER_STOPS or reply.response_metadata.get("incomplete_details") == {"reason": "content_filter"}:
        return "content_filter"
    if reasons & LENGTH_STOPS:
        return "length"
    if reasons & _NATURAL_STOPS:
        return "tool_call" if getattr(reply, "tool_calls", None) else "stop"
    return min(reasons, default="")


def has_tool_calls(message: BaseMessage) -> bool:
    return any(getattr(message, name, None) for name in ("tool_call_chunks", "tool_calls", "invalid_tool_calls"))
