"""A session's budget, or its user's, and the person who raises it whenever a run is paused on it."""

import asyncio
import functools
import random
import time
from collections.abc import Mapping

from chaos.history import History
from chaos.plans import CALL_TOKENS, Plan
from stepwell import AsyncClient

# For the requests, and for the calls that were cut off and charged as estimates.
_CHANGE = CALL_TOKENS // 2
_POLL_SECONDS = 0.25


class Allowance:
    """The session's user has the session's name. Its records go with the session's first turn."""

    def __init__(self, plan: Plan, chance: random.Random, clients: Mapping[str, AsyncClient], history: History) -> None:
        self._scope = chance.choice(["session", "user", "user", ""])
        self._session = plan.session_id
        self._chance = chance
        self._clients, self._tenant = clients, plan.tenant
        self._record = functools.partial(history.add, session=plan.session, turn=0, scope=self._scope)
        self._opened = time.time()
        self._first = _CHANGE + chance.randint(0, 4) * CALL_TOKENS

    @property
    def outlives_redis(self) -> bool:
        return self._scope == "session"

    @property
    def _client(self) -> AsyncClient:
        return self._clients[self._tenant]

    async def open(self) -> None:
        if self._scope:
            await self._client.set_budget(self._scope, self._session, tokens=self._first, on_limit="pause")

    def record_opening(self) -> None:
        if self._scope:
            self._record("granted", tokens=self._first, time=self._opened)

    async def make_room(self) -> None:
        budget = await self._client.budget(self._scope, self._session)
        calls = (budget.spent_tokens + budget.reserved_tokens) // CALL_TOKENS
        if (budget.tokens or 0) // CALL_TOKENS <= calls:
            tokens = _CHANGE + (calls + self._chance.randint(1, 4)) * CALL_TOKENS
            self._record("granted", tokens=tokens)
            await self._client.set_budget(self._scope, self._session, tokens=tokens)

    async def audit(self) -> None:
        if not self._scope:
            return
        # State looks at a reservation's lease every 2 s.
        for _ in range(40):
            if not (budget := await self._client.budget(self._scope, self._session)).reserved_tokens:
                break
            await asyncio.sleep(_POLL_SECONDS)
        self._record("balance", spent=budget.spent_tokens, reserved=budget.reserved_tokens)
