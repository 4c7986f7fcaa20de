"""The link that gives the model a view of the conversation which fits its window."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NoReturn

import structlog
from langchain_core.messages import BaseMessage, SystemMessage
from prometheus_client import Counter as Metric

from stepwell._config import Settings
from stepwell._config.memory import MemorySettings
from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.calls.call import ModelCall, Next
from stepwell_scheduler.calls.stopping import fail
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.engine.agents import Agent
from stepwell_scheduler.imports import load_model
from stepwell_scheduler.policies.budgets.estimates import estimate_request
from stepwell_scheduler.policies.compaction.conversation import Conversation
from stepwell_scheduler.policies.compaction.planning import Plan, window_of
from stepwell_scheduler.policies.compaction.summaries import Summaries
from stepwell_scheduler.policies.compaction.summariser import NoSummary, Summariser
from stepwell_scheduler.policies.compaction.view import View

log = structlog.get_logger()

_SUMMARIES = Metric("stepwell_summaries", "Requests for a summary.", ["agent", "outcome"])
_PART = "summary_model"
_BOUNDLESS = 10**9
_CALLS_AFTER_A_FAILURE = 3
"""How many model calls go by before the summary model is asked again."""


def prepare(settings: Settings, agents: Mapping[str, Agent]) -> None:
    for agent in agents.values():
        if (memory := agent.settings.memory) and memory.model:
            agent.parts[_PART] = load_model(f"agents.{agent.name}.memory.model", memory.model, settings.root)


async def compact(call: ModelCall, next: Next) -> Any:
    if (settings := call.scope.agent.settings.memory) is not None:
        call.input = await _compacted(call, settings)
    return await next()


async def _compacted(call: ModelCall, settings: MemorySettings) -> list[BaseMessage]:
    window = settings.context_window or window_of(call.model)
    if window is None and not settings.every_turns:
        _fail(call, f"{call.step.name} does not state its window")
    plan = Plan.of(settings, window or _BOUNDLESS, call.model, call.options)
    conversation = Conversation(call.input)
    keys = conversation.keys()
    cut, summary = await call.scope.part(Summaries).find(keys)
    view = View(conversation, call.scope.part(_pinned), plan.result_tokens, cut, summary)
    tokens = estimate_request(call, messages := view.messages())
    if (cut := plan.next_cut(view, tokens)) > view.cut:
        view = await _fold(call, _summariser(call, plan), view, keys[: cut + 1])
        tokens = estimate_request(call, messages := view.messages())
    if tokens <= plan.limit:
        return messages
    squeezed = view.squeezed(lambda one: estimate_request(call, one.messages()) <= plan.limit)
    if squeezed is None:
        _fail(call, f"the system prompt, the tools and the last message alone pass the {plan.limit:.0f} tokens allowed")
    lost = "the original request or a key turn" if squeezed.unkept else "part of the conversation"
    call.notice("memory", f"{lost} is left out of this request, to fit the window of {plan.window} tokens")
    return squeezed.messages()


async def _fold(call: ModelCall, summariser: Summariser, view: View, keys: list[bytes]) -> View:
    """As far as the last key, or as far as the summary model lets it."""
    scope, agent = call.scope, call.scope.agent.name
    node = "|".join((*(part.partition(":")[0] for part in call.namespace), call.step.node))
    if (pauses := scope.part(_pauses))[node] > 0:
        pauses[node] -= 1
        return view
    try:
        for batch in summariser.batches(view.conversation.groups[view.cut : len(keys) - 1]):
            view = replace(view, cut=view.cut + len(batch), summary=await summariser.extend(call, view.summary, batch))
            _SUMMARIES.labels(agent, "stored").inc()
            scope.part(Summaries).add(keys[view.cut], node, view.summary)
            covered = sum(map(len, view.conversation.groups[: view.cut]))
            call.notice("memory", f"a summary now stands for the first {covered} messages")
    except NoSummary as error:
        pauses[node] = _CALLS_AFTER_A_FAILURE
        _SUMMARIES.labels(agent, "failed").inc()
        message = f"the summary model {error}, so the earlier view stays"
        log.warning(message, run=scope.claim.lease.run_id, agent=agent)
        call.notice("memory", message)
    return view


def _summariser(call: ModelCall, plan: Plan) -> Summariser:
    own = call.scope.agent.parts.get(_PART)
    window = plan.settings.model_window or window_of(own) or plan.window
    return Summariser(own or call.model, window, min(plan.settings.summary_tokens, window // 10, plan.window // 10))


def _pauses(scope: Scope) -> Counter[str]:
    return Counter()


def _pinned(scope: Scope) -> list[BaseMessage]:
    """Only a client can pin an attribute, so these may stand beside the system prompt."""
    facts = [f"{name}: {one.value_json}" for name, one in sorted(scope.claim.attributes.items()) if one.pinned]
    return [SystemMessage("\n".join(("Facts pinned to this session:", *facts)))] if facts else []


def _fail(call: ModelCall, problem: str) -> NoReturn:
    message = f"{problem}; see agents.{call.scope.agent.name}.memory.context_window"
    fail(call, RUN_REASON_ERROR, RunError(type="ContextWindow", message=message))
