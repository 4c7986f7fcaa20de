"""Gives the model a view of the conversation that fits its window."""

from collections import Counter
from dataclasses import replace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import structlog
from langchain_core.messages import BaseMessage, SystemMessage
from prometheus_client import Counter as Metric

from stepwell._config import Settings
from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.histories import unchained
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.model_errors import is_overflow
from stepwell_scheduler.calls.providers import continues_on_server
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.imports import load_model
from stepwell_scheduler.policies.budgets.estimates import estimate_request
from stepwell_scheduler.policies.compaction.conversation import Conversation
from stepwell_scheduler.policies.compaction.planning import Plan, window_of
from stepwell_scheduler.policies.compaction.summaries import Summaries
from stepwell_scheduler.policies.compaction.summariser import NoSummary, Summariser
from stepwell_scheduler.policies.compaction.view import View
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.storage.session_cache import SessionCache

log = structlog.get_logger()

_SUMMARIES = Metric("stepwell_summaries", "Requests for a summary.", ["agent", "outcome"])
_BOUNDLESS = 10**9
_CALLS_AFTER_A_FAILURE = 3
"""How many model calls go by before the summary model is asked again."""
_MAX_OVERFLOWS = 12


class _RunState:
    """What compaction keeps for one run."""

    def __init__(self, run: RunContext, services: Services) -> None:
        self.summaries = Summaries(run.checkpoints)
        self.calls_to_skip: Counter[str] = Counter()
        """By node, after the summary model has failed."""
        facts = [f"{name}: {one.value_json}" for name, one in sorted(run.claim.attributes.items()) if one.pinned]
        self.pinned = [SystemMessage("\n".join(("Facts pinned to this session:", *facts)))] if facts else []
        """Only a client can pin an attribute, so these may stand beside the system prompt."""


class Compaction(Policy):
    """Applies `[agents.NAME.memory]`: it replaces a request's oldest messages with a summary."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        assert agent.settings.memory is not None
        self._agent = agent.name
        self._settings = agent.settings.memory
        self._runs = services.per_run(_RunState)
        owner, name = f"agents.{agent.name}.memory.model", self._settings.model
        self._model = load_model(owner, name, services.settings.root) if name else None
        self._given_up: WeakKeyDictionary[SessionCache, dict[bytes, tuple[bool, int]]] = WeakKeyDictionary()
        """For each warm session and opening message, the `text_only` and `unkept` that a provider has forced."""

    @classmethod
    def applies_to(cls, agent: AgentSpec, settings: Settings) -> bool:
        return agent.settings.memory is not None

    def links(self) -> Links:
        return Links(model=self._compact)

    async def _compact(self, call: ModelCall, next: Next) -> Any:
        if call.verbatim:
            return await next()
        asked, plan = call.input, self._plan(call)
        conversation = Conversation(asked)
        keys, overflows = conversation.keys(), 0
        view = await self._fitted(call, plan, conversation, keys)
        while True:
            call.input = _as_request(call, view.messages(), asked)
            try:
                result = await next()
                break
            except Exception as error:
                if call.delivered or not is_overflow(error):
                    raise
                refusal = f"{call.step.name} refused the request as too large"
            overflows += 1
            if overflows == _MAX_OVERFLOWS or not (tighter := await self._tighter(call, plan, view, keys)):
                _fail(call, f"{refusal}, with little but the system prompt, the tools and the last message in it")
            call.notice("memory", f"{refusal}; trying again with {_loss(view, tighter)}")
            view = tighter
            call.start_over()
        if overflows and len(keys) > 1:
            self._given_up.setdefault(call.run.checkpoints.cache, {})[keys[1]] = view.text_only, view.unkept
        return result

    def _plan(self, call: ModelCall) -> Plan:
        window = self._settings.context_window or window_of(call.model)
        if window is None and not self._settings.every_turns:
            _fail(call, f"{call.step.name} does not state its window")
        return Plan.of(self._settings, window or _BOUNDLESS, call.model, call.options)

    async def _fitted(self, call: ModelCall, plan: Plan, conversation: Conversation, keys: list[bytes]) -> View:
        state = self._runs.of(call.run)
        cut, summary = await state.summaries.find(keys)
        view = View(conversation, state.pinned, plan.result_tokens, cut, summary)
        if cut and (given_up := self._given_up.get(call.run.checkpoints.cache)):
            text_only, unkept = given_up.get(keys[1], (False, 0))
            view = replace(view, text_only=text_only, unkept=unkept)
        tokens = estimate_request(call, view.messages())
        if (cut := plan.next_cut(view, tokens)) > view.cut:
            view = await self._summarise(call, plan, view, keys[: cut + 1])
            tokens = estimate_request(call, view.messages())
        if tokens <= plan.limit:
            return view
        squeezed = view.squeezed(lambda one: estimate_request(call, one.messages()) <= plan.limit)
        if squeezed is None:
            essentials = "the system prompt, the tools and the last message"
            _fail(call, f"{essentials} alone pass the {plan.limit:.0f} tokens allowed")
        lost = "the original request or a key turn" if squeezed.unkept else "part of the conversation"
        call.notice("memory", f"{lost} is left out of this request, to fit the window of {plan.window} tokens")
        return squeezed

    async def _tighter(self, call: ModelCall, plan: Plan, view: View, keys: list[bytes]) -> View | None:
        """Give the first of the view's tighter forms that shows less than it does."""
        shown = view.shown()
        for way in view.tighter():
            if isinstance(way, View):
                if way.shown() != shown:
                    return way
            elif way > view.cut + view.left_out:
                summarised = await self._summarise(call, plan, view, keys[: way + 1])
                return replace(summarised, left_out=way - summarised.cut)
        return None

    async def _summarise(self, call: ModelCall, plan: Plan, view: View, keys: list[bytes]) -> View:
        """Extend the view's summary as far as the last key, or as far as the summary model lets it."""
        state, summariser = self._runs.of(call.run), self._summariser(call, plan)
        node = "|".join((*(part.partition(":")[0] for part in call.site.namespace), call.step.node))
        if state.calls_to_skip[node] > 0:
            state.calls_to_skip[node] -= 1
            return view
        try:
            for batch in summariser.batches(view.conversation.groups[view.cut : len(keys) - 1]):
                summary = await summariser.extend(call, view.summary, batch)
                view = replace(view, cut=view.cut + len(batch), summary=summary)
                _SUMMARIES.labels(self._agent, "stored").inc()
                state.summaries.add(keys[view.cut], node, summary)
                covered = sum(map(len, view.conversation.groups[: view.cut]))
                call.notice("memory", f"a summary now stands for the first {covered} messages")
        except NoSummary as error:
            state.calls_to_skip[node] = _CALLS_AFTER_A_FAILURE
            _SUMMARIES.labels(self._agent, "failed").inc()
            message = f"the summary model {error}, so the earlier view stays"
            log.warning(message, run=call.run.id, agent=self._agent)
            call.notice("memory", message)
        return view

    def _summariser(self, call: ModelCall, plan: Plan) -> Summariser:
        window = self._settings.model_window or window_of(self._model) or plan.window
        tokens = min(self._settings.summary_tokens, window // 10, plan.window // 10)
        return Summariser(self._model or call.model, window, tokens)


def _as_request(call: ModelCall, messages: list[BaseMessage], asked: list[BaseMessage]) -> list[BaseMessage]:
    """A server that keeps the conversation would go on from its own whole copy, and never see the view."""
    return unchained(messages) if continues_on_server(call.model, call.options) and messages != asked else messages


def _loss(view: View, tighter: View) -> str:
    if tighter.text_only > view.text_only:
        return "no attachments in the original request or the key turns"
    if tighter.unkept > view.unkept:
        return "neither the original request nor the key turns"
    return "shorter tool results" if tighter.result_tokens < view.result_tokens else "less of the conversation"


def _fail(call: ModelCall, problem: str) -> NoReturn:
    message = f"{problem}; see agents.{call.run.agent.name}.memory.context_window"
    fail(call, RUN_REASON_ERROR, RunError(type="ContextWindow", message=message))
