"""Gives the model a view of the conversation that fits its window."""

from collections import Counter
from dataclasses import replace
from typing import Any, NoReturn

import structlog
from langchain_core.messages import BaseMessage, SystemMessage
from prometheus_client import Counter as Metric

from stepwell._config import Settings
from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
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

log = structlog.get_logger()

_SUMMARIES = Metric("stepwell_summaries", "Requests for a summary.", ["agent", "outcome"])
_BOUNDLESS = 10**9
_CALLS_AFTER_A_FAILURE = 3
"""How many model calls go by before the summary model is asked again."""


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

    @classmethod
    def applies_to(cls, agent: AgentSpec, settings: Settings) -> bool:
        return agent.settings.memory is not None

    def links(self) -> Links:
        return Links(model=self._compact)

    async def _compact(self, call: ModelCall, next: Next) -> Any:
        call.input = await self._fitted(call)
        return await next()

    async def _fitted(self, call: ModelCall) -> list[BaseMessage]:
        settings, state = self._settings, self._runs.of(call.run)
        window = settings.context_window or window_of(call.model)
        if window is None and not settings.every_turns:
            _fail(call, f"{call.step.name} does not state its window")
        plan = Plan.of(settings, window or _BOUNDLESS, call.model, call.options)
        conversation = Conversation(call.input)
        keys = conversation.keys()
        cut, summary = await state.summaries.find(keys)
        view = View(conversation, state.pinned, plan.result_tokens, cut, summary)
        tokens = estimate_request(call, messages := view.messages())
        if (cut := plan.next_cut(view, tokens)) > view.cut:
            view = await self._summarise(call, plan, view, keys[: cut + 1])
            tokens = estimate_request(call, messages := view.messages())
        if tokens <= plan.limit:
            return messages
        squeezed = view.squeezed(lambda one: estimate_request(call, one.messages()) <= plan.limit)
        if squeezed is None:
            essentials = "the system prompt, the tools and the last message"
            _fail(call, f"{essentials} alone pass the {plan.limit:.0f} tokens allowed")
        lost = "the original request or a key turn" if squeezed.unkept else "part of the conversation"
        call.notice("memory", f"{lost} is left out of this request, to fit the window of {plan.window} tokens")
        return squeezed.messages()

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


def _fail(call: ModelCall, problem: str) -> NoReturn:
    message = f"{problem}; see agents.{call.run.agent.name}.memory.context_window"
    fail(call, RUN_REASON_ERROR, RunError(type="ContextWindow", message=message))
