"""The four places at which guardrails stand."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp

from stepwell._config import Settings
from stepwell._config.guardrails import Stage
from stepwell.v1.run_pb2 import RUN_REASON_GUARDRAIL, RunError
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import SCOPE, Call, ModelCall, Next, ToolCall
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.stop_signal import PATIENCE, Stop, failure
from stepwell_scheduler.engine.agents import Agent
from stepwell_scheduler.policies.guardrails import texts
from stepwell_scheduler.policies.guardrails.rules import Rule, RuleLoader
from stepwell_scheduler.policies.guardrails.screening import Blocked, Check, screen

T = TypeVar("T")

_PART = "guardrails"


def prepare(settings: Settings, agents: Mapping[str, Agent]) -> None:
    loader = RuleLoader(settings.root)
    for agent in agents.values():
        agent.parts[_PART] = [loader.load(agent.name, *rule) for rule in agent.settings.guardrails.items()]


async def guard_input(scope: Scope, input: Any) -> Any:
    return await _guard(scope, None, _rules(scope, "input"), "input", "the input", input)


async def guard_reply(call: ModelCall, next: Next) -> Any:
    """Arguments are checked here first, or the reply would carry them into the transcript, the events and the trace."""
    scope = call.scope
    if not scope.agent.settings.guardrails:
        return await next()
    on_text = _rules(scope, "output")
    on_calls = [rule for rule in _rules(scope, "arguments") if rule.settings.action != "flag"]
    call.withholds_calls = bool(on_calls)
    # A graph that reads the stream itself must get the edited reply in its place.
    call.withheld |= any(_can_stop(rule) for rule in on_text) or (
        call.relayed and any(rule.settings.action == "redact" for rule in on_calls)
    )
    result = await next()
    for index, reply in enumerate(call.replies):
        reply = await _guard(scope, call, on_text, "output", "the model's reply", reply, texts.in_reply)
        subject = "the arguments of a call that the model asked for"
        call.replies[index] = await _guard(scope, call, on_calls, "arguments", subject, reply, _in_calls)
    return result


async def guard_arguments(call: ToolCall, next: Next) -> Any:
    if rules := _rules(call.scope, "arguments", call.step.name):
        subject = f"the arguments of {call.step.name!r}"
        call.input = await _guard(call.scope, call, rules, "arguments", subject, call.input)
    return await next()


async def guard_result(call: ToolCall, next: Next) -> Any:
    if not (rules := _rules(call.scope, "results", call.step.name)):
        return await next()
    scope, tool = call.scope, call.step.name
    try:
        result = await next()
    except Exception as error:
        if isinstance(error, GraphBubbleUp) or outcomes.refused_arguments(error):
            raise
        raised = error
    else:
        return await _guard(scope, call, rules, "results", f"the result of {tool!r}", result)
    # Outside the handler, so that the edited error does not carry the original as its context.
    raise await _guard(scope, call, rules, "results", f"the error of {tool!r}", raised, texts.with_message)


def _can_stop(rule: Rule) -> bool:
    """A rule that only flags still blocks if it fails, as the user's code and embeddings can."""
    settings = rule.settings
    return settings.action != "flag" or (
        settings.on_error == "block" and bool(settings.function or settings.similar_to)
    )


async def guard_late_result(message: BaseMessage) -> BaseMessage:
    """For a result that the next run takes from the journal. To stop that run would leave the session stuck."""
    scope = SCOPE.get()
    assert scope is not None
    rules, subject = _rules(scope, "results", message.name), f"an earlier result of {message.name!r}"
    try:
        guarded: BaseMessage = await screen(scope, None, rules, "results", subject, message, texts.in_value)
    except Blocked:
        return message.model_copy(update={"content": "A guardrail withheld this call's result.", "artifact": None})
    return guarded


def _rules(scope: Scope, stage: Stage, tool: str | None = None) -> list[Rule]:
    return [rule for rule in scope.agent.parts[_PART] if rule.covers(stage, tool)]


def _in_calls(reply: BaseMessage, check: Check) -> BaseMessage:
    return texts.in_calls(reply, lambda tool: check if check.rule.covers("arguments", tool) else str)


async def _guard(
    scope: Scope,
    call: Call | None,
    rules: Sequence[Rule],
    stage: Stage,
    subject: str,
    value: T,
    walk: Callable[[T, Check], T] = texts.in_value,
) -> T:
    try:
        return await screen(scope, call, rules, stage, subject, value, walk)
    except Blocked as blocked:
        error = RunError(type="Guardrail", message=str(blocked))
    scope.latch.trip(Stop(failure(RUN_REASON_GUARDRAIL, error), PATIENCE))
    raise Refused
