"""Tries a model call again after a transient error, and then tries the fallback models."""

from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from stepwell._concurrency.backoff import backoff
from stepwell._config import Settings
from stepwell._tools.failures import MAX_PAUSE_SECONDS
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall, model_name
from stepwell_scheduler.calls.model_errors import came_in_reply, forbids_retry, is_transient, retry_after
from stepwell_scheduler.calls.providers import is_compatible_client
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.imports import load_model
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.policies.retries.fallbacks import Fallback, Request, Unfit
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
        settings, asked = self._settings, (call.model, call.input, call.options)
        fallbacks = iter(() if call.verbatim else self._fallbacks)
        failures, structure = 0, None
        try:
            while True:
                try:
                    result = await next()
                    break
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
                    if failures <= retries_for(call.model, settings.retries, error) and seconds <= MAX_PAUSE_SECONDS:
                        call.notice("retry", f"{cause}; trying again in {seconds:.1f} s")
                        await pause(call, self._bridge, seconds)
                        call.start_over()
                        continue
                    if not (found := _next_fallback(call, fallbacks, *asked)):
                        raise
                    failures, (call.model, (call.input, call.options, structure)) = 0, found
                    # A graph that reads the stream itself must get the value where its parser looks.
                    call.withheld |= call.relayed and structure is not None
                    call.start_over()
                    call.notice("retry", f"{cause}; falling back on {call.step.name}")
        finally:
            call.model, call.input, call.options = asked
        if structure:
            call.replies = list(map(structure.placed, call.replies))
        return result


def load_fallbacks(agent: AgentSpec, settings: Settings) -> list[Fallback]:
    names = agent.settings.models.fallbacks
    return [Fallback(load_model(f"agent {agent.name!r}", name, settings.root)) for name in names]


def retries_for(model: Any, configured: int | None, error: BaseException) -> int:
    """By default a model gets as many as it was given, or none if its SDK's own stay on and would multiply them."""
    if forbids_retry(error):
        return 0
    own = getattr(model, "max_retries", None)
    if configured is not None or not isinstance(own, int):
        return _DEFAULT_RETRIES if configured is None else configured
    if is_compatible_client(model):
        return own
    # Gemini counts the first try too, so its `max_retries=1` asks for none.
    return _DEFAULT_RETRIES if own > 1 and came_in_reply(error) else 0


def _next_fallback(
    call: ModelCall, fallbacks: Iterator[Fallback], first: Any, messages: list[BaseMessage], options: dict[str, Any]
) -> tuple[BaseChatModel, Request] | None:
    for fallback in fallbacks:
        try:
            return fallback.model, fallback.request(first, messages, options)
        except Unfit as reason:
            call.notice("retry", f"the fallback {model_name(fallback.model, {})} is passed over, since {reason}")
    return None
