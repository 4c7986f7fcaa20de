"""Lets no model call start until its estimated cost is reserved in every budget."""

import contextlib
import time
from typing import Any, NoReturn

from prometheus_client import Counter

from stepwell._concurrency.backoff import backoff
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.budget_pb2 import ON_LIMIT_PAUSE, Budget, BudgetScope
from stepwell.v1.run_pb2 import RUN_ACTIVITY_SLOT, RUN_REASON_BUDGET, RUN_STATE_PAUSED, RunError
from stepwell.v1.run_state_pb2 import BudgetTerms, Outcome, Release, Shortfall
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.providers import output_cap
from stepwell_scheduler.calls.stopping import fail, refuse, refuse_if_stopped
from stepwell_scheduler.concurrency.blocking import blocks_a_loop, wait
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.context.stop_signal import Stop
from stepwell_scheduler.policies.budgets.account import BudgetAccount, Reservation
from stepwell_scheduler.policies.budgets.estimates import estimate_request
from stepwell_scheduler.policies.budgets.metering import asked_terms
from stepwell_scheduler.policies.budgets.prices import Prices, priced_name
from stepwell_scheduler.policies.budgets.wording import owner_of, scope_of, shortfall_of
from stepwell_scheduler.policies.policy import Links, Policy, Services
from stepwell_scheduler.policies.slots.pools import Slots

_STOPS = Counter("stepwell_budget_stops", "Model calls that a budget refused.", ["scope"])
_STOPS_BY_SCOPE = {scope: _STOPS.labels(scope_of(Budget(scope=scope))) for scope in BudgetScope.values() if scope}

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_BLOCKING_TIMEOUT = 1.0
"""How long a call waits for room if it blocks the loop on which the calls that it waits for may be running."""


class Budgets(Policy):
    """Reserves each try's estimated cost, and settles it. Every agent has it, since a budget can be set at any time."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._timeout = agent.settings.models.timeout
        self._settings = services.settings.budgets
        self._accounts = services.per_run(BudgetAccount)
        self._prices = services.shared(Prices)
        self._slots = services.shared(Slots)

    def links(self) -> Links:
        return Links(model=self._reserve, internal=self._reserve)

    async def _reserve(self, call: ModelCall, next: Next) -> Any:
        # A commit's reply is what tells of a changed budget. One that fails stops the run.
        with contextlib.suppress(Exception):
            await wait(call.run.checkpoints.committer.caught_up)
        account, reservation = self._accounts.of(call.run), Reservation(call)
        call.needs_usage = self._has_budget(call.run.claim.budgets)
        try:
            await self._wait_for_room(account, reservation)
            refuse_if_stopped(call)
            result = await next()
        finally:
            settled = account.settle(reservation)
        if settled:
            await wait(settled)
        return result

    def _has_budget(self, terms: BudgetTerms) -> bool:
        """Say whether one was configured or set at run time, and so needs exact counts."""
        configured = self._settings.model_fields_set
        return bool(configured or terms.revision or terms.run.overridden or terms.session.overridden)

    async def _wait_for_room(self, account: BudgetAccount, reservation: Reservation) -> None:
        """A call that is kept out only by other reservations waits for them, since most settle for less."""
        call, refusals = reservation.call, 0
        deadline = time.monotonic() + (_BLOCKING_TIMEOUT if blocks_a_loop() else self._timeout)
        while not call.run.stop.is_set:
            self._estimate(reservation, priced=account.needs_price)
            if (refusal := await account.reserve(reservation)) is None:
                return
            if refusal.verdict != pb.RESERVE_VERDICT_CROWDED or time.monotonic() > deadline:
                _stop(reservation, refusal)
            refusals += 1
            # Without its slot, or one user at a limit could fill a scheduler.
            with call.run.events.doing(RUN_ACTIVITY_SLOT):
                await self._slots.sleep_without(call, backoff(refusals, first=_FIRST_PAUSE, longest=_LONGEST_PAUSE))

    def _estimate(self, reservation: Reservation, *, priced: bool) -> None:
        call, request, estimate = reservation.call, reservation.request, reservation.estimate
        if not estimate.tokens:
            request.tokens = estimate_request(call)
            cap = output_cap(call.model, call.options) or self._settings.reply_allowance
            estimate.tokens = request.tokens + cap * max(_setting(call, "n", int) or 1, 1)
        price = self._prices.of(call)
        reservation.unpriced = price is None
        if price and priced and not estimate.usd:
            terms, reply = asked_terms(call), estimate.tokens - request.tokens
            request.usd = price({"input_tokens": request.tokens}, terms)
            estimate.usd = price({"input_tokens": request.tokens, "output_tokens": reply}, terms)


def _setting(call: ModelCall, name: str, kind: type) -> Any:
    value = call.options.get(name) or call.model.__dict__.get(name)
    return value if isinstance(value, kind) else None


def _stop(reservation: Reservation, refusal: pb.ReserveResponse) -> NoReturn:
    call, budget = reservation.call, refusal.budget
    _STOPS_BY_SCOPE[budget.scope].inc()
    if refusal.verdict == pb.RESERVE_VERDICT_UNPRICED:
        name = priced_name(call)
        message = (
            f"{owner_of(budget)} has a budget in dollars, and the model {name!r} has no known price; "
            f'add [prices."{name}"] with its input and output to the config'
        )
        fail(call, RUN_REASON_BUDGET, RunError(type="UnpricedModel", message=message))
    message = shortfall_of(budget, reservation.estimate, reservation.estimate.tokens - reservation.request.tokens)
    error = RunError(type="BudgetExceeded", message=message, budget_scope=scope_of(budget), budget_id=budget.id)
    if budget.on_limit != ON_LIMIT_PAUSE:
        fail(call, RUN_REASON_BUDGET, error)
    shortfall = Shortfall(scope=budget.scope, id=budget.id, need=reservation.estimate)
    pause = Release(state=RUN_STATE_PAUSED, reason=RUN_REASON_BUDGET, outcome=Outcome(error=error), shortfall=shortfall)
    refuse(call, Stop(pause))
