"""What differs between providers' chat models."""

import contextlib
from typing import Any

from langchain_core.messages import BaseMessage

from stepwell_scheduler.calls.call import ModelCall

LENGTH_STOPS = frozenset({"length", "max_tokens", "model_context_window_exceeded", "incomplete"})

_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_DEFAULT_RETRIES = 2
_SDK_CLIENTS = {"root_client": "client", "root_async_client": "async_client"}
"""ChatOpenAI's SDK clients, each with the field for its chat completions."""
_ANTHROPIC_CLIENTS = ("_client", "_async_client")


def retries(model: Any, configured: int | None) -> int:
    """As many as the model was given. None by default where its SDK's own cannot be turned off, and would multiply."""
    own = getattr(model, "max_retries", None)
    if configured is not None or not isinstance(own, int):
        return _DEFAULT_RETRIES if configured is None else configured
    return own if _is_openai(model) or _is_anthropic(model) else 0


def prepared(model: Any) -> Any:
    """The model, or a copy of it that reports a stream's usage and leaves retries to Stepwell."""
    changes: dict[str, Any] = {}
    if _is_openai(model):
        # ChatOpenAI asks for a stream's usage only from OpenAI's own address, unless told to.
        changes["stream_usage"] = getattr(model, "stream_usage", None) is not False
        for root, completions in _SDK_CLIENTS.items():
            with contextlib.suppress(AttributeError):
                if getattr(model, completions) is getattr(model, root).chat.completions:
                    changes[root] = _without_retries(getattr(model, root))
                    changes[completions] = changes[root].chat.completions
    elif _is_anthropic(model):
        changes = {name: _without_retries(getattr(model, name)) for name in _ANTHROPIC_CLIENTS}
    if not changes:
        return model
    copy = model.model_copy()
    copy.__dict__.update(changes)
    return copy


def stop_reasons(reply: BaseMessage) -> set[str]:
    return {str(reply.response_metadata[key]).lower() for key in _STOP_KEYS if key in reply.response_metadata}


def restore_usage(call: ModelCall) -> None:
    """ChatOpenAI gives `token_usage` only with a reply that was not streamed, which is what the graph asked for."""
    for reply in call.replies if _is_openai(call.model) else ():
        if usage := getattr(reply, "usage_metadata", None):
            names = {
                "prompt_tokens": "input_tokens",
                "completion_tokens": "output_tokens",
                "total_tokens": "total_tokens",
            }
            reply.response_metadata.setdefault("token_usage", {theirs: usage[ours] for theirs, ours in names.items()})


def options_for(fallback: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The tools in the fallback's own format, and the options that providers share."""
    kept: dict[str, Any] = {
        key: options[key] for key in ("stop", "response_format", "max_tokens", "temperature") if key in options
    }
    if not options.get("tools"):
        return kept
    choice = options.get("tool_choice")
    if isinstance(choice, dict):
        choice = choice.get("name") or choice.get("function", {}).get("name") or choice.get("type")
    bound = fallback.bind_tools(options["tools"], tool_choice="any" if choice == "required" else choice)
    return kept | dict(getattr(bound, "kwargs", {}))


def _without_retries(client: Any) -> Any:
    """Kept on the client, whose connections it shares."""
    if "_stepwell_twin" not in vars(client):
        client._stepwell_twin = client.with_options(max_retries=0)
    return client._stepwell_twin


def _is_openai(model: Any) -> bool:
    return "root_async_client" in model.__dict__


def _is_anthropic(model: Any) -> bool:
    return any(cls.__name__ == "ChatAnthropic" for cls in type(model).__mro__)
