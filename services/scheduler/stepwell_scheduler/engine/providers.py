"""What differs between providers' chat models."""

import contextlib
from typing import Any

from langchain_core.messages import BaseMessage

from stepwell_scheduler.calls.call import ModelCall

LENGTH_STOPS = frozenset({"length", "max_tokens", "model_context_window_exceeded", "incomplete"})

_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_FILTER_STOPS = frozenset({"content_filter", "content_filtered", "guardrail_intervened", "refusal", "safety"})
_NATURAL_STOPS = frozenset(
    {"stop", "end_turn", "stop_sequence", "completed", "tool_calls", "tool_use", "function_call"}
)
_DEFAULT_RETRIES = 2
_SDK_CLIENTS = {"root_client": "client", "root_async_client": "async_client"}
"""ChatOpenAI's SDK clients, each with the field for its chat completions."""
_ANTHROPIC_CLIENTS = ("_client", "_async_client")


def retries(model: Any, configured: int | None) -> int:
    """As many as the model was given. None by default where its SDK's own cannot be turned off, and would multiply."""
    own = getattr(model, "max_retries", None)
    if configured is not None or not isinstance(own, int):
        return _DEFAULT_RETRIES if configured is None else configured
    return own if is_compatible_client(model) else 0


def prepared(call: ModelCall) -> Any:
    """The call's model, or a copy of it that leaves retries to Stepwell."""
    model, changes = call.model, dict[str, Any]()
    if call.detached:
        return model
    if _is_openai(model):
        # ChatOpenAI asks for a stream's usage only from OpenAI's own address, since other servers may refuse that.
        if getattr(model, "stream_usage", False) is None and _has_budget(call):
            changes["stream_usage"] = True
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
    return {str(reply.response_metadata[key]).lower() for key in _STOP_KEYS if reply.response_metadata.get(key)}


def finish_reason(reply: BaseMessage) -> str:
    """Why a reply ended, in OpenTelemetry's word if it has one. Empty if the provider does not say."""
    reasons = stop_reasons(reply) - {"none"}
    # OpenAI's Responses API calls a filtered reply "incomplete" too.
    if reasons & _FILTER_STOPS or reply.response_metadata.get("incomplete_details") == {"reason": "content_filter"}:
        return "content_filter"
    if reasons & LENGTH_STOPS:
        return "length"
    if reasons & _NATURAL_STOPS:
        return "tool_call" if getattr(reply, "tool_calls", None) else "stop"
    return min(reasons, default="")


def unchecked_address(model: Any) -> str | None:
    """Where a provider's model sends its calls, unless it has been told whether to require a finish reason, or does."""
    package = type(model).__module__.partition(".")[0]
    is_a_providers = is_compatible_client(model) or (package.startswith("langchain_") and package != "langchain_core")
    if not is_a_providers or model.require_finish_signal is not None or model._requires_finish_signal():
        return None
    fields = (vars(model).get(name) for name in ("openai_api_base", "anthropic_api_url", "azure_endpoint", "base_url"))
    return f"{package} {getattr(vars(model).get('root_async_client'), 'base_url', '')} {[one for one in fields if one]}"


def is_compatible_client(model: Any) -> bool:
    """Whether it speaks a protocol that many servers imitate."""
    return _is_openai(model) or _is_anthropic(model)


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


def _has_budget(call: ModelCall) -> bool:
    """One that was configured, or set at run time, and so needs exact counts."""
    terms = call.scope.claim.budgets
    configured = call.scope.settings.budgets.model_fields_set
    return bool(configured or terms.revision or terms.run.overridden or terms.session.overridden)


def _without_retries(client: Any) -> Any:
    """Kept on the client, whose connections it shares."""
    if "_stepwell_twin" not in vars(client):
        client._stepwell_twin = client.with_options(max_retries=0)
    return client._stepwell_twin


def _is_openai(model: Any) -> bool:
    return "root_async_client" in model.__dict__


def _is_anthropic(model: Any) -> bool:
    return any(cls.__name__ == "ChatAnthropic" for cls in type(model).__mro__)
