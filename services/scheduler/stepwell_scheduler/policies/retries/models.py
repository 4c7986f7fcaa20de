"""Tries a model call again after a transient error, and then tries the fallback models."""

from typing import Any

import httpx
from langchain_core.language_models import BaseChatModel

from stepwell._concurrency.backoff import backoff
from stepwell._config import Settings
from stepwell._tools.failures import MAX_PAUSE_SECONDS, retry_after
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.embedding_call import EmbeddingCall
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import is_compatible_client
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.imports import load_model
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.policies.retries.pause import pause
from stepwell_scheduler.policies.retries.stream_ends import DoubtfulEnd

_DEFAULT_RETRIES = 2


class ModelRetries(Policy):
    """Applies the `retries`, `backoff` and `fallbacks` of `[agents.NAME.models]`."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._settings = agent.settings.models
        self._fallbacks = load_fallbacks(agent, services.settings)
        self._bridge = services.bridge

    def links(self) -> Links:
        return Links(model=self._retry, internal=self._retry)

    async def _retry(self, call: ModelCall, next: Next) -> Any:
        settings, asked = self._settings, (call.model, call.options)
        fallbacks, failures = [] if isinstance(call, EmbeddingCall) else list(self._fallbacks), 0
        try:
            while True:
                try:
                    return await next()
                except DoubtfulEnd:
                    doubt = f"{call.step.name} gave no finish reason; asking again, to see if it ever does"
                    call.decide("retry", doubt)
                    call.probing = call.delivered
                    call.start_over()
                except Exception as error:
                    if call.delivered or not is_transient(error):
                        raise
                    failures += 1
                    cause = f"{call.step.name} failed with {type(error).__name__}"
                    seconds = backoff(failures, first=settings.backoff, longest=MAX_PAUSE_SECONDS)
                    seconds = max(seconds, retry_after(error))
                    if failures <= retries_for(call.model, settings.retries) and seconds <= MAX_PAUSE_SECONDS:
                        call.notice("retry", f"{cause}; trying again in {seconds:.1f} s")
                        await pause(call, self._bridge, seconds)
                        call.start_over()
                    elif not fallbacks:
                        raise
                    else:
                        call.model = fallbacks.pop(0)
                        call.options, failures = options_for(call.model, asked[1]), 0
                        call.start_over()
                        call.notice("retry", f"{cause}; falling back on {call.step.name}")
        finally:
            call.model, call.options = asked


def load_fallbacks(agent: AgentSpec, settings: Settings) -> list[BaseChatModel]:
    return [load_model(f"agent {agent.name!r}", name, settings.root) for name in agent.settings.models.fallbacks]


def retries_for(model: Any, configured: int | None) -> int:
    """By default a model gets as many as it was given, or none if its SDK's own stay on and would multiply them."""
    own = getattr(model, "max_retries", None)
    if configured is not None or not isinstance(own, int):
        return _DEFAULT_RETRIES if configured is None else configured
    return own if is_compatible_client(model) else 0


def is_transient(error: BaseException) -> bool:
    # OpenAI reports an empty account as a rate limit.
    if getattr(error, "code", None) == "insufficient_quota":
        return False
    if isinstance(verdict := getattr(error, "is_retryable", None), bool):
        return verdict
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(status, int):
        return status in (408, 409, 429) or status >= 500
    return any(
        isinstance(one, TimeoutError | ConnectionError | httpx.TransportError) for one in (error, error.__cause__)
    )


def options_for(fallback: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Give the tools in the fallback's own format, and the options that providers share."""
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
