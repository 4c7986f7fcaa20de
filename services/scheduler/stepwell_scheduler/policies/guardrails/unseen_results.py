"""Guards the results of tools that have run unseen, as a request through a provider's SDK carries them to a model."""

import dataclasses
import functools
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from stepwell._config import Settings
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.policies.guardrails.rules import Rule
from stepwell_scheduler.policies.guardrails.screening import Guardrails
from stepwell_scheduler.policies.policy import Links, Policy, Services


class _RunResults:
    """What one run knows of the tool calls in its requests, each of which repeats the last one's."""

    def __init__(self, run: RunContext, services: Services) -> None:
        self.tools: dict[str, str] = {}
        """By the call's id. A request that continues a stored response has a result without its call."""
        self.passed: set[tuple[str, str]] = set()

    def note_calls(self, messages: list[BaseMessage]) -> None:
        self.tools |= {one["id"]: one["name"] for message in messages for one in vars(message).get("tool_calls", ())}


class UnseenResultGuardrails(Policy):
    """Applies the guardrails on `results` to a function that is not declared, and so passes no tool chain.

    The request cannot be edited, so a rule that would redact blocks.
    """

    @classmethod
    def applies_to(cls, agent: AgentSpec, settings: Settings) -> bool:
        return any("results" in rule.on for rule in agent.settings.guardrails.values())

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._guardrails = services.shared(Guardrails)
        self._rules = list(map(_without_redaction, self._guardrails.rules(agent, "results")))
        self._runs = services.per_run(_RunResults)

    def links(self) -> Links:
        return Links(model=self._guard)

    async def _guard(self, call: ModelCall, next: Next) -> Any:
        if not call.verbatim:
            return await next()
        known, is_seen = self._runs.of(call.run), functools.cache(call.can_intercept)
        known.note_calls(call.input)
        for message in call.input:
            if not isinstance(message, ToolMessage):
                continue
            tool = message.name or known.tools.get(message.tool_call_id)
            if (key := (tool or "", str(message.content))) not in known.passed and not (tool and is_seen(tool)):
                rules = [rule for rule in self._rules if rule.covers("results", tool)]
                subject = (
                    f"the result of {repr(tool) if tool else 'a tool'} on its way to {call.step.name}; a result can "
                    "be redacted only if its function has @stepwell.tools.tool"
                )
                await self._guardrails.guard(call.run, call, rules, "results", subject, message)
            known.passed.add(key)
        result = await next()
        known.note_calls(call.replies)
        return result


def _without_redaction(rule: Rule) -> Rule:
    if rule.settings.action != "redact":
        return rule
    return dataclasses.replace(rule, settings=rule.settings.model_copy(update={"action": "block"}))
