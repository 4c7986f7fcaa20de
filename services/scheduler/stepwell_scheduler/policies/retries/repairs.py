"""Keeps a conversation going when its provider refuses the earlier replies in it.

Claude signs its thinking together with all that came before it. The Responses API wants each reasoning item beside the
item that followed it, and forgets its ids. Gemini's signatures hold in one account. So any edit, ours or a graph's, and
any fallback can leave a history that is refused for ever.

Which edits matter differs by model and by account, and a refused request is free. So nothing is taken out beforehand,
and no error's words are read: an invalid request is sent once more, with its earlier replies as text and calls.
"""

from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, BaseMessage

from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.histories import THOUGHTS, mended, suspects
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.model_errors import is_invalid_request
from stepwell_scheduler.calls.providers import PROVIDERS, continues_on_server, is_anthropic, provider_of
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.storage.session_cache import SessionCache

_Key = str | int


class HistoryRepair(Policy):
    """Sends an invalid request again without its earlier replies' reasoning, and keeps that out from then on."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._has_fallbacks = bool(agent.settings.models.fallbacks)
        self._refused: WeakKeyDictionary[SessionCache, dict[str, frozenset[_Key]]] = WeakKeyDictionary()
        """For each warm session and model, the messages that go mended. Later reasoning is signed with them so."""

    def links(self) -> Links:
        return Links(model=self._repair)

    async def _repair(self, call: ModelCall, next: Next) -> Any:
        if call.verbatim:
            return await next()
        asked, model, cache = call.input, call.model, call.run.checkpoints.cache
        refused = self._refused.get(cache, {}).get(call.step.name, frozenset())
        try:
            self._mend(call, asked, refused)
            try:
                return await next()
            except Exception as error:
                if call.delivered or not is_invalid_request(error):
                    raise
                sent, chained = call.input, continues_on_server(model, call.options)
                refused |= frozenset(map(_key, suspects(asked, chained=chained)))
                self._mend(call, asked, refused)
                if _must_stop_thinking(call):
                    call.model = model.model_copy(update={"thinking": {"type": "disabled"}})
                elif call.input == sent:
                    raise
            call.notice("retry", f"{call.step.name} refused the request; trying again with its history in plain form")
            call.start_over()
            result = await next()
            # A parallel branch may have added some meanwhile.
            by_model = self._refused.setdefault(cache, {})
            by_model[call.step.name] = refused.union(by_model.get(call.step.name, ()))
            return result
        finally:
            call.input, call.model = asked, model

    def _mend(self, call: ModelCall, messages: list[BaseMessage], refused: frozenset[_Key]) -> None:
        """With fallbacks, another provider's replies are not left to be refused. LangChain translates them in part."""
        if not (refused or self._has_fallbacks):
            return
        provider = provider_of(call.model)
        foreign = PROVIDERS.keys() - {provider} if provider and self._has_fallbacks else ()

        def is_chosen(one: BaseMessage) -> bool:
            return one.response_metadata.get("model_provider") in foreign or (bool(refused) and _key(one) in refused)

        if any(map(is_chosen, messages)):
            call.input = mended(messages, provider, is_chosen)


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


def _key(message: BaseMessage) -> _Key:
    return message.id or hash(repr((message.content, getattr(message, "tool_calls", None))))
