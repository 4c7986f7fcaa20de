"""The guardrails on a call's way out and back. The driver applies those on a run's input."""

import operator
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphBubbleUp

from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.guardrails import texts
from stepwell_scheduler.policies.guardrails.rules import Rule
from stepwell_scheduler.policies.guardrails.screening import Check, Guardrails
from stepwell_scheduler.policies.policy import Links, Policy, Services


class ArgumentGuardrails(Policy):
    """Guards a tool call's arguments, before any try of it is journalled or traced."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._agent = agent
        self._guardrails = services.shared(Guardrails)

    def links(self) -> Links:
        return Links(tool=self._guard_arguments if self._guardrails.rules(self._agent, "arguments") else None)

    async def _guard_arguments(self, call: ToolCall, next: Next) -> Any:
        rules = self._guardrails.rules(self._agent, "arguments", call.step.name)
        subject = f"the arguments of {call.step.name!r}"
        call.input = await self._guardrails.guard(call.run, call, rules, "arguments", subject, call.input)
        return await next()


class OutputGuardrails(Policy):
    """Guards a model's reply and a tool's result."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._agent = agent
        self._guardrails = guardrails = services.shared(Guardrails)
        self._on_text = guardrails.rules(agent, "output")
        self._on_calls = [rule for rule in guardrails.rules(agent, "arguments") if rule.settings.action != "flag"]

    def links(self) -> Links:
        return Links(
            model=self._guard_reply if self._on_text or self._on_calls else None,
            tool=self._guard_result if self._guardrails.rules(self._agent, "results") else None,
        )

    async def _guard_reply(self, call: ModelCall, next: Next) -> Any:
        """Arguments are checked here first, or the reply would carry them into the transcript, events and trace."""
        guard, on_text, on_calls = self._guardrails.guard, self._on_text, self._on_calls
        call.withholds_calls = bool(on_calls)
        # A graph that reads the stream itself must get the edited reply in its place.
        call.withheld |= any(_can_stop(rule) for rule in on_text) or (
            call.relayed and any(rule.settings.action == "redact" for rule in on_calls)
        )
        result = await next()
        guarded = []
        for reply in call.replies:
            reply = await guard(call.run, call, on_text, "output", "the model's reply", reply, texts.in_reply)
            subject = "the arguments of a call that the model asked for"
            guarded.append(await guard(call.run, call, on_calls, "arguments", subject, reply, _in_calls))
        if any(map(operator.is_not, guarded, call.replies)):
            call.amend(guarded)
        return result

    async def _guard_result(self, call: ToolCall, next: Next) -> Any:
        guard, tool = self._guardrails.guard, call.step.name
        if not (rules := self._guardrails.rules(self._agent, "results", tool)):
            return await next()
        try:
            result = await next()
        except Exception as error:
            if isinstance(error, GraphBubbleUp) or call.arguments_refused:
                raise
            raised = error
        else:
            return await guard(call.run, call, rules, "results", f"the result of {tool!r}", result)
        # Outside the handler, so that the edited error does not carry the original as its context.
        raise await guard(call.run, call, rules, "results", f"the error of {tool!r}", raised, texts.with_message)


def _can_stop(rule: Rule) -> bool:
    """A rule that only flags still blocks if it fails, as the user's code and embeddings can."""
    settings = rule.settings
    return settings.action != "flag" or (
        settings.on_error == "block" and bool(settings.function or settings.similar_to)
    )


def _in_calls(reply: BaseMessage, check: Check) -> BaseMessage:
    return texts.in_calls(reply, lambda tool: check if check.rule.covers("arguments", tool) else str)
