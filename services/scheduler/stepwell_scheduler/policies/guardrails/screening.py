"""Applies rules to a value, and says what they did. Nothing that it says quotes the text."""

import asyncio
import contextvars
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import structlog
from langchain_core.messages import BaseMessage
from prometheus_client import Counter

from stepwell._config.guardrails import Stage
from stepwell.v1.run_pb2 import RUN_REASON_GUARDRAIL, RunError
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.concurrency.blocking import is_blocking
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.context.stop_signal import Stop
from stepwell_scheduler.policies.guardrails import texts
from stepwell_scheduler.policies.guardrails.functions import BadVerdict
from stepwell_scheduler.policies.guardrails.rules import Rule, RuleLoader
from stepwell_scheduler.policies.guardrails.spans import redact
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.storage.releases import failure

T = TypeVar("T")

log = structlog.get_logger()

_HITS = Counter("stepwell_guardrail_hits", "What guardrails have done.", ["agent", "guardrail", "stage", "outcome"])
_DONE = {"block": "blocked", "redact": "redacted part of", "flag": "flagged"}


class Blocked(Exception):
    """A rule has blocked a value. The message says which rule, and quotes none of the text."""


class Check:
    """One rule's pass over the texts of one value."""

    def __init__(self, rule: Rule, passed: set[tuple[str, str]]) -> None:
        self.rule = rule
        self.matched = False
        self._passed = passed
        self._deadline = time.monotonic() + rule.settings.timeout

    def __call__(self, text: str) -> str:
        settings, spans = self.rule.settings, []
        if (self.matched and settings.action != "redact") or (self.rule.name, text) in self._passed:
            return text
        self._check_time()
        for span in self.rule.detect(text):
            self.matched = True
            if settings.action != "redact":
                return text
            self._check_time()
            spans.append(span)
        text = redact(text, spans, settings.replacement)
        self._passed.add((self.rule.name, text))
        return text

    def _check_time(self) -> None:
        """A thread cannot be cancelled, so it must give up by itself."""
        if time.monotonic() > self._deadline:
            raise TimeoutError


def _passed_arguments(run: RunContext, services: Services) -> set[tuple[str, str]]:
    """Arguments are seen twice: in the model's reply, and on their way to the tool."""
    return set()


class Guardrails:
    """Loads each agent's rules, and applies them to the values of its runs."""

    def __init__(self, services: Services) -> None:
        self._bridge = services.bridge
        self._passed_arguments = services.per_run(_passed_arguments)
        self._loader = RuleLoader(services.settings.root)
        self._rules: dict[str, list[Rule]] = {}

    def rules(self, agent: AgentSpec, stage: Stage, tool: str | None = None) -> list[Rule]:
        """An agent's rules are loaded when they are first asked for, which is as its chains are built."""
        if agent.name not in self._rules:
            configured = agent.settings.guardrails.items()
            self._rules[agent.name] = [self._loader.load(agent.name, *rule) for rule in configured]
        return [rule for rule in self._rules[agent.name] if rule.covers(stage, tool)]

    async def guard_input(self, run: RunContext, input: T) -> T:
        return await self.guard(run, None, self.rules(run.agent, "input"), "input", "the input", input)

    async def guard_steer(self, run: RunContext, messages: T) -> T:
        """Guard the input of a steer. Raises Blocked, and leaves the run alone."""
        return await self._screen(
            run, None, self.rules(run.agent, "input"), "input", "a steer", messages, texts.in_value
        )

    async def guard_late_result(self, run: RunContext, message: BaseMessage) -> BaseMessage:
        """Guard a result that the next run takes from the journal. To stop that run would leave the session stuck."""
        rules, subject = self.rules(run.agent, "results", message.name), f"an earlier result of {message.name!r}"
        try:
            guarded: BaseMessage = await self._screen(run, None, rules, "results", subject, message, texts.in_value)
        except Blocked:
            return message.model_copy(update={"content": "A guardrail withheld this call's result.", "artifact": None})
        return guarded

    async def guard(
        self,
        run: RunContext,
        call: Call | None,
        rules: Sequence[Rule],
        stage: Stage,
        subject: str,
        value: T,
        walk: Callable[[T, Check], T] = texts.in_value,
    ) -> T:
        """Give the value as the rules leave it, or fail the run. `walk` finds the value's texts."""
        try:
            return await self._screen(run, call, rules, stage, subject, value, walk)
        except Blocked as blocked:
            error = RunError(type="Guardrail", message=str(blocked))
        run.stop.set(Stop(failure(RUN_REASON_GUARDRAIL, error)))
        raise Refused

    async def _screen(
        self,
        run: RunContext,
        call: Call | None,
        rules: Sequence[Rule],
        stage: Stage,
        subject: str,
        value: T,
        walk: Callable[[T, Check], T],
    ) -> T:
        """Each rule reads what the one before has left. Raises Blocked."""
        for rule in rules:
            settings, name = rule.settings, f"the guardrail {rule.name!r}"
            check = Check(rule, self._passed_arguments.of(run) if stage == "arguments" else set())
            try:
                value = await self._on_a_worker(settings.timeout, walk, value, check)
            except Exception as error:
                blocks, outcome = settings.on_error == "block", "error"
                done = "blocked" if blocks else "allowed"
                message = f"{name} failed ({_describe(error, rule)}), and {done} {subject}"
            else:
                if not check.matched:
                    continue
                blocks, outcome = settings.action == "block", settings.action
                message = f"{name} {_DONE[outcome]} {subject}"
            _HITS.labels(run.agent.name, rule.name, stage, outcome).inc()
            (log.warning if outcome == "error" else log.info)(message, run=run.id, agent=run.agent.name)
            run.trace.notice(call.site.namespace if call else (), "guardrail", message, call.step.id if call else "")
            if blocks:
                raise Blocked(message)
        return value

    async def _on_a_worker(self, seconds: float, walk: Callable[[T, Check], T], value: T, check: Check) -> T:
        """The worker is outside the run: inside, a model that a rule asks would be streamed, traced and guarded."""
        future = contextvars.Context().run(self._bridge.in_thread, walk, value, check)
        return future.result(seconds) if is_blocking() else await asyncio.wait_for(asyncio.wrap_future(future), seconds)


def _describe(error: Exception, rule: Rule) -> str:
    """An exception's message may quote the text."""
    if isinstance(error, TimeoutError):
        return f"no verdict within its timeout of {rule.settings.timeout:g} s"
    if isinstance(error, BadVerdict):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
