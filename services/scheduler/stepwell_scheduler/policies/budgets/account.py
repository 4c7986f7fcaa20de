"""One claim's reservations: kept here for the run and the session, and in state for the user, agent and tenant."""

import asyncio
import contextlib
import secrets
import threading
from collections.abc import Awaitable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import structlog
from prometheus_client import Counter

from stepwell._wire.budgets import to_amount
from stepwell.errors import LeaseLost
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.budget_pb2 import Budget
from stepwell.v1.run_state_pb2 import BudgetTerms, ShareLimitsResponse
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import ModelCall
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.policies.budgets.family import FamilyShare
from stepwell_scheduler.policies.budgets.metering import meter
from stepwell_scheduler.policies.budgets.run_usage import Rise, RunUsage, has_limit
from stepwell_scheduler.policies.budgets.wording import owner_of, scope_of, standing_of

log = structlog.get_logger()

_WARNINGS = Counter("stepwell_budget_warnings", "Budgets that passed their warning level.", ["scope"])
_TRIPS = Counter("stepwell_cost_breakers_opened", "Cost breakers that began to refuse new runs.", ["scope"])
for _scope in ("user", "agent"):  # A rate misses the count that creates a series.
    _TRIPS.labels(_scope)

UNLIMITED = "budgets.unlimited"
"""In an agent's parts: for a tenant and a user, the revision at which no shared budget had a limit."""
_REMEMBERED = 10_000


@dataclass(eq=False, slots=True)
class Reservation:
    """One try of a model call."""

    call: ModelCall
    request: pb.Cost = field(default_factory=pb.Cost)
    estimate: pb.Cost = field(default_factory=pb.Cost)
    unpriced: bool = False
    id: str = ""
    """Set while state may have a reservation for it."""
    family: ShareLimitsResponse | None = None
    """What the root's other runs had taken when it was reserved."""


class BudgetAccount:
    """Any thread may use it."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._terms = scope.claim.budgets
        self._shares = scope.part(FamilyShare)
        self._tally = scope.part(RunUsage)
        self._lock = threading.Lock()
        self._open: set[Reservation] = set()
        self._unlimited: dict[tuple[str, str], int] = scope.agent.parts[UNLIMITED]
        self._payer = scope.claim.lease.tenant, scope.claim.run.run.user_id
        scope.latch.opened.add_done_callback(self._cut_off)

    @property
    def terms(self) -> BudgetTerms:
        if (response := self._scope.committer.last_response).HasField("budgets"):
            self._terms = response.budgets
        return self._terms

    @property
    def needs_price(self) -> bool:
        terms = self.terms
        return terms.run.HasField("usd") or terms.session.HasField("usd") or self._must_ask(terms)

    async def reserve(self, hold: Reservation) -> pb.ReserveResponse | None:
        """Returns the refusal, if there is one. What has been set aside stays so until `settle`."""
        terms = self.terms
        with self._lock:
            self._open.add(hold)
        if refusal := await self._reserve_own(hold, terms):
            return refusal
        if not self._must_ask(terms):
            return None
        hold.id = hold.id or secrets.token_hex(12)
        response = await self._scope.bridge.call(self._ask(hold))
        if response.verdict == pb.RESERVE_VERDICT_UNLIMITED:
            if len(self._unlimited) >= _REMEMBERED:
                self._unlimited.clear()
            self._unlimited[self._payer], hold.id = terms.revision, ""
        return response if response.HasField("budget") else None

    def settle(self, hold: Reservation) -> Future[None] | None:
        """Charge the step's usage, once. The future, if there is one, is done when state has it too."""
        usage = hold.call.step.usage
        with self._lock:
            if hold not in self._open:
                return None
            self._open.remove(hold)
        cost, terms = pb.Cost(tokens=usage.total_tokens, usd=usage.usd), self.terms
        rise = self._tally.charge(hold, to_amount(cost))
        news = [self._tell(hold, cost)] if hold.id else []
        if self._is_shared(terms):
            news.append(self._tell_family(hold, rise, terms))
        else:
            _warn(hold.call, self._tally.newly_low(rise, terms, None, None))
        return self._scope.bridge.detach(_together(news)) if news else None

    def _is_shared(self, terms: BudgetTerms) -> bool:
        return self._scope.in_family and (has_limit(terms.run) or has_limit(terms.session))

    async def _reserve_own(self, hold: Reservation, terms: BudgetTerms) -> pb.ReserveResponse | None:
        need = to_amount(hold.estimate)
        if self._is_shared(terms):
            self._tally.announce(hold, need)
            hold.family = await self._shares.ask()
        refusal = self._tally.reserve(hold, need, terms, hold.family, unpriced=hold.unpriced)
        if refusal and hold.family:
            self._shares.tell()
        return refusal

    async def _tell_family(self, hold: Reservation, rise: Rise, terms: BudgetTerms) -> None:
        """Calls that overlap can pass a warning level that none would pass alone, so this takes a new reading."""
        with contextlib.suppress(LeaseLost):
            _warn(hold.call, self._tally.newly_low(rise, terms, hold.family, await self._shares.exchange()))

    def _must_ask(self, terms: BudgetTerms) -> bool:
        return terms.shared or terms.revision not in (0, self._unlimited.get(self._payer))

    async def _ask(self, hold: Reservation) -> pb.ReserveResponse:
        claim = self._scope.claim
        request = pb.ReserveRequest(
            lease=claim.lease,
            id=hold.id,
            user_id=claim.run.run.user_id,
            agent=claim.run.run.agent,
            estimate=hold.estimate,
            request=hold.request,
            unpriced=hold.unpriced,
        )
        return await self._scope.peers.reservations.Reserve(request)

    async def _tell(self, hold: Reservation, cost: pb.Cost) -> None:
        request = pb.SettleRequest(tenant=self._scope.claim.lease.tenant, id=hold.id, cost=cost)
        response = await self._scope.peers.reservations.Settle(request)
        _warn(hold.call, response.warned)
        for budget in response.tripped:
            _TRIPS.labels(scope_of(budget)).inc()
            _say(hold.call, f"{owner_of(budget)} is spending too fast, so its cost breaker now refuses new runs")

    def _cut_off(self, _: object) -> None:
        """Charge the calls that are still going when the run stops. Their own ends would miss its last commit."""
        recorder = self._scope.recorder
        with self._lock:
            holds = [hold for hold in self._open if hold.call.ran]
        for hold in holds:
            call, step = hold.call, hold.call.step
            if not step.HasField("duration"):
                if not step.usage.total_tokens:
                    meter(call)
                call.stamp()
                step.error.CopyFrom(plain.to_error(asyncio.CancelledError("the run stopped"), with_traceback=False))
            # Also one that has just ended, and whose thread has yet to record it. A step is recorded only once.
            recorder.step(step, call.input_ref())
            self.settle(hold)


async def _together(work: Sequence[Awaitable[None]]) -> None:
    await asyncio.gather(*work)


def _warn(call: ModelCall, budgets: Iterable[Budget]) -> None:
    for budget in budgets:
        _WARNINGS.labels(scope_of(budget)).inc()
        _say(call, standing_of(budget))


def _say(call: ModelCall, message: str) -> None:
    call.notice("budget", message)
    log.warning(message, run=call.scope.claim.lease.run_id, agent=call.scope.agent.name)
