"""Keeps a conversation going when its provider refuses the earlier replies in it.

Claude signs its thinking together with all that came before it. The Responses API wants each reasoning item beside the
item that followed it, and forgets its ids. Gemini's signatures hold in one account. So any edit, ours or a graph's, and
any fallback can leave a history that is refused for ever.

Which edits matter differs by model and by account, and a refused request is free. So nothing is taken out beforehand,
and no error's words are read: an invalid request is sent once more, with its earlier replies as text and calls.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage

from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.model_errors import is_invalid_request
from stepwell_scheduler.calls.providers import PROVIDERS, continues_on_server, is_anthropic, provider_of
from stepwell_scheduler.calls.replies import THOUGHTS, is_tied, untied
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.storage.session_cache import SessionCache


class HistoryRepair(Policy):
    """Sends an invalid request again without its earlier replies' reasoning, and keeps that out from then on."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._has_fallbacks = bool(agent.settings.models.fallbacks)
        self._refused: WeakKeyDictionary[SessionCache, dict[str, set[str | int]]] = WeakKeyDictionary()
        """For each warm session and model, the replies that go untied. Later reasoning is signed with them so."""

    def links(self) -> Links:
        return Links(model=self._repair)

    async def _repair(self, call: ModelCall, next: Next) -> Any:
        asked, model, cache = call.input, call.model, call.run.checkpoints.cache
        refused = self._refused.get(cache, {}).get(call.step.name, ())
        try:
            if refused or self._has_fallbacks:
                own = provider_of(model) if self._has_fallbacks else None
                _untie(call, lambda reply: _is_foreign(reply, own) or _key(reply) in refused)
            try:
                return await next()
            except Exception as error:
                if call.delivered or not is_invalid_request(error):
                    raise
                if not (tied := _tied(call)) - set(refused) and not _must_stop_thinking(call):
                    raise
            call.notice("retry", f"{call.step.name} refused the request; trying again without its earlier reasoning")
            _untie(call, lambda reply: _key(reply) in tied)
            if _must_stop_thinking(call):
                call.model = model.model_copy(update={"thinking": {"type": "disabled"}})
            call.start_over()
            result = await next()
            self._refused.setdefault(cache, {}).setdefault(call.step.name, set()).update(tied)
            return result
        finally:
            call.input, call.model = asked, model


def _tied(call: ModelCall) -> set[str | int]:
    chained = continues_on_server(call.model, call.options)
    return {_key(one) for one in call.input if isinstance(one, AIMessage) and is_tied(one, chained=chained)}


def _untie(call: ModelCall, which: Callable[[AIMessage], bool]) -> None:
    provider, messages = provider_of(call.model), call.input
    edited = [untied(one, provider) if isinstance(one, AIMessage) and which(one) else one for one in messages]
    if any(new is not old for new, old in zip(edited, messages, strict=True)):
        call.input = [one for one in edited if one is not None]


def _is_foreign(reply: AIMessage, provider: str | None) -> bool:
    """Say whether it is in another provider's format, which LangChain translates only in part."""
    source = reply.response_metadata.get("model_provider")
    return bool(provider) and source != provider and source in PROVIDERS


def _must_stop_thinking(call: ModelCall) -> bool:
    """With a fixed budget for thinking, Claude may refuse to continue a turn that does not open with a thought."""
    if not is_anthropic(call.model) or (call.model.thinking or {}).get("type") != "enabled":
        return False
    opening = None
    for reply in reversed([one for one in call.input if isinstance(one, AIMessage)]):
        if not reply.tool_calls:
            break
        opening = reply
    blocks = [block for block in opening.content if isinstance(block, dict)] if opening else []
    return opening is not None and not any(block.get("type") in THOUGHTS for block in blocks)


def _key(reply: AIMessage) -> str | int:
    return reply.id or hash(repr((reply.content, reply.tool_calls)))
