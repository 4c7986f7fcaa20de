"""Applies rules to a value, and says what they did. Nothing that it says quotes the text."""

import asyncio
import contextvars
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import structlog
from prometheus_client import Counter

from stepwell._config.guardrails import Stage
from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.concurrency.bridge import is_blocking
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.policies.guardrails.functions import BadVerdict
from stepwell_scheduler.policies.guardrails.rules import Rule
from stepwell_scheduler.policies.guardrails.spans import redact
from stepwell_scheduler.policies.guardrails.texts import Edit

T = TypeVar("T")

log = structlog.get_logger()

_HITS = Counter("stepwell_guardrail_hits", "What guardrails have done.", ["agent", "guardrail", "stage", "outcome"])
_DONE = {"block": "blocked", "redact": "redacted part of", "flag": "flagged"}


class Blocked(Exception):
    pass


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


def _passed_arguments(scope: Scope) -> set[tuple[str, str]]:
    """Arguments are seen twice: in the model's reply, and on their way to the tool."""
    return set()


async def screen(
    scope: Scope,
    call: Call | None,
    rules: Sequence[Rule],
    stage: Stage,
    subject: str,
    value: T,
    walk: Callable[[T, Any], T],
) -> T:
    """Each rule reads what the one before has left. `walk` takes the value and a Check. Raises Blocked."""
    for rule in rules:
        settings, name = rule.settings, f"the guardrail {rule.name!r}"
        check = Check(rule, scope.part(_passed_arguments) if stage == "arguments" else set())
        try:
            value = await _apart(scope, settings.timeout, walk, value, check)
        except Exception as error:
            blocks, outcome = settings.on_error == "block", "error"
            message = f"{name} failed ({_describe(error, rule)}), and {'blocked' if blocks else 'allowed'} {subject}"
        else:
            if not check.matched:
                continue
            blocks, outcome = settings.action == "block", settings.action
            message = f"{name} {_DONE[outcome]} {subject}"
        _HITS.labels(scope.agent.name, rule.name, stage, outcome).inc()
        (log.warning if outcome == "error" else log.info)(message, run=scope.claim.lease.run_id, agent=scope.agent.name)
        scope.recorder.notice(call.namespace if call else (), "guardrail", message, call.step.id if call else "")
        if blocks:
            raise Blocked(message)
    return value


async def _apart(scope: Scope, seconds: float, walk: Callable[[T, Edit], T], value: T, check: Check) -> T:
    """On a worker, and outside the run: there, a model that a rule asks would be streamed, traced and guarded."""
    future = contextvars.Context().run(scope.bridge.in_thread, walk, value, check)
    return future.result(seconds) if is_blocking() else await asyncio.wait_for(asyncio.wrap_future(future), seconds)


def _describe(error: Exception, rule: Rule) -> str:
    """An exception's message may quote the text."""
    if isinstance(error, TimeoutError):
        return f"no verdict within its timeout of {rule.settings.timeout:g} s"
    if isinstance(error, BadVerdict):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
