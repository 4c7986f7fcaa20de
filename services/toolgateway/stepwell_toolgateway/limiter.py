"""Permits to start a tool: its concurrency, its rate and its breaker, across all replicas."""

import asyncio
import contextlib
import math
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import Counter

from stepwell._concurrency.tasks import Tasks, wait_for
from stepwell._config.tools import ToolPolicy
from stepwell._redis.database import Database
from stepwell._tools.permits import PERMIT_SECONDS
from stepwell.errors import Unavailable
from stepwell.v1 import tool_pb2

_REFUSALS = Counter("stepwell_tool_refusals", "Calls that got no permit.", ["reason"])
_FULL, _BREAKER_OPEN = _REFUSALS.labels("full"), _REFUSALS.labels("breaker")
_ASK_SECONDS = 2.0
_POLL_SECONDS = 0.02


class PermitRefused(Exception):
    """Reports that a tool's breaker is open, or that its wait queue is full. Its text is for the model."""


@dataclass(slots=True)
class _WaitQueue:
    """Holds the calls that wait on this replica for one tool."""

    policy: ToolPolicy
    waiting: dict[str, asyncio.Future[None]] = field(default_factory=dict)
    joining: list[tuple[str, int]] = field(default_factory=list)
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Limiter:
    """Grants permits to start a tool, from a wait queue in Redis.

    A replica asks for all its waiting calls at once, so they cost one script a tick.
    """

    def __init__(self, database: Database, tasks: Tasks, ageing: float) -> None:
        self._database = database
        self._tasks = tasks
        self._ageing = ageing
        self._queues: dict[str, _WaitQueue] = {}

    async def acquire(self, tag: str, policy: ToolPolicy, token: str, priority: int) -> bool:
        """Wait a moment for a permit, and say whether it was granted. Raises PermitRefused.

        After False, the call keeps its place if it asks again at once.
        """
        if tag not in self._queues:
            self._queues[tag] = _WaitQueue(policy)
            self._tasks.spawn(self._serve(tag))
        queue, turn = self._queues[tag], asyncio.get_running_loop().create_future()
        queue.policy, queue.waiting[token] = policy, turn
        queue.joining.append((token, round(1000 * priority * self._ageing)))
        queue.changed.set()
        try:
            await asyncio.wait([turn], timeout=_ASK_SECONDS)
            return turn.done() and turn.result() is None
        finally:
            if queue.waiting.get(token) is turn:
                del queue.waiting[token]

    async def renew(self, tag: str, token: str) -> None:
        await self._database.script("renew_permit", tag, token=token, permit_ms=1000 * PERMIT_SECONDS)

    async def release(self, tag: str, token: str, limits: dict[str, Any], health: str | None, *, keep: bool) -> None:
        await self._database.script("release_permit", tag, token=token, health=health, keep=keep, **limits)
        if queue := self._queues.get(tag):
            queue.changed.set()

    async def describe(self, tag: str, name: str, policy: ToolPolicy) -> tool_pb2.ToolLimits:
        running, waiting, failures, open_until, now = await self._database.script("read_limiter", tag)
        limits = tool_pb2.ToolLimits(tool=name, running=running, waiting=waiting, failures=failures)
        limits.max_concurrency = policy.max_concurrency or 0
        if policy.breaker and open_until:
            limits.breaker = tool_pb2.BREAKER_STATE_OPEN if now < open_until else tool_pb2.BREAKER_STATE_HALF_OPEN
            limits.probe_time.FromMilliseconds(open_until)
        elif policy.breaker:
            limits.breaker = tool_pb2.BREAKER_STATE_CLOSED
        return limits

    async def _serve(self, tag: str) -> None:
        queue = self._queues[tag]
        try:
            while queue.waiting:
                queue.changed.clear()
                # A call that this loses joins again when it next asks.
                with contextlib.suppress(Unavailable):
                    await self._admit(tag, queue)
                await wait_for(queue.changed, _POLL_SECONDS)
        finally:
            del self._queues[tag]

    async def _admit(self, tag: str, queue: _WaitQueue) -> None:
        policy, joining, queue.joining = queue.policy, queue.joining, []
        granted, refused, open_ms = await self._database.script(
            "admit_calls",
            tag,
            joining=joining,
            ready=list(queue.waiting),
            wait_ms=2000 * _ASK_SECONDS,
            permit_ms=1000 * PERMIT_SECONDS,
            concurrency=policy.max_concurrency,
            max_waiting=policy.max_waiting,
            starts=policy.rate and policy.rate.starts,
            burst=policy.burst or None,
            **limits_of(policy),
        )
        for token in granted:
            if turn := queue.waiting.pop(token.decode(), None):
                turn.set_result(None)
        cause = f"it has been failing, so it is not being called for about {max(1, math.ceil(open_ms / 1000))} s"
        for token in refused:
            if turn := queue.waiting.pop(token.decode(), None):
                (_FULL if open_ms < 0 else _BREAKER_OPEN).inc()
                turn.set_exception(PermitRefused("too many calls are waiting for it" if open_ms < 0 else cause))


def limits_of(policy: ToolPolicy) -> dict[str, Any]:
    """Return what a permit's release must know of its policy."""
    breaker = policy.breaker
    return {
        "period": policy.rate and 1000 * policy.rate.seconds,
        "failures": breaker and breaker.failures,
        "cooldown": breaker and 1000 * breaker.cooldown,
    }
