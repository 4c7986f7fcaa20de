"""The link that lets no model call start until its estimated cost is reserved in every budget."""

import asyncio
import random
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from genai_prices import Usage
from prometheus_client import Counter

from stepwell._config import Settings
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.budget_pb2 import ON_LIMIT_PAUSE, Budget, BudgetScope
from stepwell.v1.run_pb2 import RUN_ACTIVITY_SLOT, RUN_REASON_BUDGET, RUN_STATE_PAUSED, RunError
from stepwell.v1.run_state_pb2 import Outcome, Release, Shortfall
from stepwell_scheduler.calls.call import ModelCall, Next
from stepwell_scheduler.calls.stopping import Refused, fail, refuse
from stepwell_scheduler.concurrency.bridge import blocks_a_loop, wait
from stepwell_scheduler.context.stop_signal import PATIENCE, Stop
from stepwell_scheduler.engine.agents import Agent
from stepwell_scheduler.policies.budgets.account import UNLIMITED, BudgetAccount, Reservation
from stepwell_scheduler.policies.budgets.estimates import estimate_request
from stepwell_scheduler.policies.budgets.prices import PRICES, Prices, price_of
from stepwell_scheduler.policies.budgets.wording import owner_of, scope_of, shortfall_of
from stepwell_scheduler.policies.slots.policy import free_slot, take_slot

_STOPS = Counter("stepwell_budget_stops", "Model calls that a budget refused.", ["scope"])
_STOPS_BY_SCOPE = {scope: _STOPS.labels(scope_of(Budget(scope=scope))) for scope in BudgetScope.values() if scope}

_CAPS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_BLOCKING_PATIENCE = 1.0
"""For a call that blocks the loop on which the calls that it waits for may be running."""


def prepare(settings: Settings, agents: Mapping[str, Agent]) -> None:
    prices = Prices(settings.prices)
    for agent in agents.values():
        agent.parts |= {PRICES: prices, UNLIMITED: {}}


async def reserve(call: ModelCall, next: Next) -> Any:
    purse, hold = call.scope.part(BudgetAccount), Reservation(call)
    try:
        await _take(purse, hold)
        # A pause, a cancel or the loss of the lease may have come during a round trip or a wait.
        if call.scope.latch.stop is not None:
            raise Refused
        result = await next()
    finally:
        settled = purse.settle(hold)
    if settled:
        await wait(settled)
    return result


async def _take(purse: BudgetAccount, hold: Reservation) -> None:
    """A call that is kept out only by other reservations waits for them, since most settle for less."""
    call, pause = hold.call, _FIRST_PAUSE
    patience = _BLOCKING_PATIENCE if blocks_a_loop() else call.scope.agent.settings.models.timeout
    deadline = time.monotonic() + patience
    while call.scope.latch.stop is None:
        _estimate(hold, priced=purse.needs_price)
        if (refusal := await purse.reserve(hold)) is None:
            return
        if refusal.verdict != pb.RESERVE_VERDICT_CROWDED or time.monotonic() > deadline:
            _stop(hold, refusal)
        await _stand_aside(call, pause * random.uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _estimate(hold: Reservation, *, priced: bool) -> None:
    call, request, estimate = hold.call, hold.request, hold.estimate
    if not estimate.tokens:
        request.tokens = estimate_request(call)
        estimate.tokens = request.tokens + _reply_cap(call)
    price = price_of(call)
    hold.unpriced = price is None
    if price and priced and not estimate.usd:
        tier = _setting(call, "service_tier", str)
        request.usd = price(Usage(input_tokens=request.tokens), tier)
        estimate.usd = price(Usage(input_tokens=request.tokens, output_tokens=estimate.tokens - request.tokens), tier)


def _reply_cap(call: ModelCall) -> int:
    caps = (source.get(name) for source in (call.options, call.model.__dict__) for name in _CAPS)
    cap = next((cap for cap in caps if isinstance(cap, int) and cap > 0), call.scope.settings.budgets.reply_allowance)
    return int(cap * max(_setting(call, "n", int) or 1, 1))


def _setting(call: ModelCall, name: str, kind: type) -> Any:
    value = call.options.get(name) or call.model.__dict__.get(name)
    return value if isinstance(value, kind) else None


async def _stand_aside(call: ModelCall, seconds: float) -> None:
    """Without its slot, or one user at a limit could fill a scheduler."""
    had_slot = call.holds_slot
    free_slot(call)
    call.scope.recorder.activity(RUN_ACTIVITY_SLOT, +1)
    try:
        await call.scope.bridge.call(asyncio.sleep(seconds))
    finally:
        call.scope.recorder.activity(RUN_ACTIVITY_SLOT, -1)
    if had_slot:
        await take_slot(call)


def _stop(hold: Reservation, refusal: pb.ReserveResponse) -> NoReturn:
    call, budget = hold.call, refusal.budget
    _STOPS_BY_SCOPE[budget.scope].inc()
    if refusal.verdict == pb.RESERVE_VERDICT_UNPRICED:
        message = (
            f"{owner_of(budget)} has a budget in dollars, and the model {call.step.name!r} has no known price; "
            f'add [prices."{call.step.name}"] with its input and output to the config'
        )
        fail(call, RUN_REASON_BUDGET, RunError(type="UnpricedModel", message=message))
    message = shortfall_of(budget, hold.estimate, hold.estimate.tokens - hold.request.tokens)
    error = RunError(type="BudgetExceeded", message=message)
    if budget.on_limit != ON_LIMIT_PAUSE:
        fail(call, RUN_REASON_BUDGET, error)
    shortfall = Shortfall(scope=budget.scope, id=budget.id, need=hold.estimate)
    pause = Release(state=RUN_STATE_PAUSED, reason=RUN_REASON_BUDGET, outcome=Outcome(error=error), shortfall=shortfall)
    refuse(call, Stop(pause, PATIENCE))
