"""One claim's reservations: kept here for the run and the session, and in state for the user, agent and tenant."""

import asyncio
import secrets
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

import structlog
from prometheus_client import Counter

from stepwell._wire.budgets import NANOS, Amount, fits, to_amount, to_nanos
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.budget_pb2 import Budget
from stepwell.v1.run_state_pb2 import BudgetTerms
from stepwell_scheduler import plain
from stepwell_scheduler.budgets.wording import owner_of, scope_of, standing_of
from stepwell_scheduler.calls.call import ModelCall
from stepwell_scheduler.calls.tokens import meter
from stepwell_scheduler.children.shares import Shares, total
from stepwell_scheduler.runs.recorder import NOTHING
from stepwell_scheduler.runs.scope import Scope

log = structlog.get_logger()

_WARNINGS = Counter("stepwell_budget_warnings", "Budgets that passed their warning level.", ["scope"])
_TRIPS = Counter("stepwell_cost_breakers_opened", "Cost breakers that began to refuse new runs.", ["scope"])

UNLIMITED = "budgets.unlimited"
"""In an agent's parts: for a tenant and a user, the revision at which no shared budget had a limit."""
_REMEMBERED = 10_000


@dataclass(eq=False, slots=True)
class Hold:
    """One try of a model call."""

    call: ModelCall
    request: pb.Cost = field(default_factory=pb.Cost)
    estimate: pb.Cost = field(default_factory=pb.Cost)
    unpriced: bool = False
    id: str = ""
    """Set while state may have a reservation for it."""


class Purse:
    """Any thread may use it."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._terms = scope.claim.budgets
        self._shares = scope.part(Shares)
        self._lock = self._shares.lock
        self._open: set[Hold] = set()
        self._reserved = self._shares.reserved
        self._before = [(one.spent_tokens, to_nanos(one.spent_usd)) for one in (self._terms.run, self._terms.session)]
        """What the run and the session have spent, but for this claim."""
        self._others: Amount = 0, 0
        """What the rest of the run's family has reserved."""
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

    async def reserve(self, hold: Hold) -> pb.ReserveResponse | None:
        """Returns the refusal, if there is one. What has been set aside stays so until `settle`."""
        terms = self.terms
        shared = self._is_shared(terms)
        with self._lock:
            self._open.add(hold)
            refusal = None if shared else self._reserve_own(hold, terms)
        if shared:
            refusal = await self._reserve_in_family(hold, terms)
        if refusal:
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

    def settle(self, hold: Hold) -> Future[None] | None:
        """Charge the step's usage, once. The future, if there is one, is done when state has it too."""
        usage = hold.call.step.usage
        with self._lock:
            if hold not in self._open:
                return None
            self._open.remove(hold)
            self._reserved.pop(hold, None)
            quiet = [budget.scope for budget in self._own(self.terms) if not _is_low(budget)]
            self._shares.spent = total([self._shares.spent, (usage.total_tokens, to_nanos(usage.usd))])
            low = [budget for budget in self._own(self.terms) if budget.scope in quiet and _is_low(budget)]
        if self._is_shared(self.terms):
            self._shares.tell()
        for budget in low:
            _warn(hold.call, budget)
        cost = pb.Cost(tokens=usage.total_tokens, usd=usage.usd)
        return self._scope.bridge.detach(self._tell(hold, cost)) if hold.id else None

    def _is_shared(self, terms: BudgetTerms) -> bool:
        return self._scope.in_family and bool(self._own(terms))

    async def _reserve_in_family(self, hold: Hold, terms: BudgetTerms) -> pb.ReserveResponse | None:
        with self._lock:
            self._reserved[hold] = to_amount(hold.estimate)
        family = await self._shares.ask()
        costs = family.others.reserved, family.others.spent, family.session_spent
        with self._lock:
            self._others, *self._before = map(to_amount, costs)
            refusal = self._reserve_own(hold, terms)
        if refusal:
            self._shares.tell()
        return refusal

    def _must_ask(self, terms: BudgetTerms) -> bool:
        return terms.shared or terms.revision not in (0, self._unlimited.get(self._payer))

    def _own(self, terms: BudgetTerms) -> list[Budget]:
        """The run's and the session's, where they have a limit, as they stand now."""
        spent, budgets = self._shares.spent, []
        for limit, start in zip((terms.run, terms.session), self._before, strict=True):
            if limit.HasField("tokens") or limit.HasField("usd"):
                budgets.append(budget := Budget())
                budget.CopyFrom(limit)
                budget.spent_tokens = start[0] + spent[0]
                budget.spent_usd = (start[1] + spent[1]) / NANOS
        return budgets

    def _reserve_own(self, hold: Hold, terms: BudgetTerms) -> pb.ReserveResponse | None:
        self._reserved.pop(hold, None)
        need, crowded = to_amount(hold.estimate), None
        held_tokens, held_nanos = total([self._others, *self._reserved.values()])
        for budget in self._own(terms):
            tokens, nanos = budget.spent_tokens + need[0], to_nanos(budget.spent_usd) + need[1]
            if hold.unpriced and budget.HasField("usd"):
                return pb.ReserveResponse(verdict=pb.RESERVE_VERDICT_UNPRICED, budget=budget)
            if not fits(budget, tokens, nanos):
                return pb.ReserveResponse(verdict=pb.RESERVE_VERDICT_SPENT, budget=budget)
            if not fits(budget, tokens + held_tokens, nanos + held_nanos):
                budget.reserved_tokens, budget.reserved_usd = held_tokens, held_nanos / NANOS
                crowded = pb.ReserveResponse(verdict=pb.RESERVE_VERDICT_CROWDED, budget=budget)
        if crowded is None:
            self._reserved[hold] = need
        return crowded

    async def _ask(self, hold: Hold) -> pb.ReserveResponse:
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

    async def _tell(self, hold: Hold, cost: pb.Cost) -> None:
        request = pb.SettleRequest(tenant=self._scope.claim.lease.tenant, id=hold.id, cost=cost)
        response = await self._scope.peers.reservations.Settle(request)
        for budget in response.warned:
            _warn(hold.call, budget)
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
                step.duration.FromNanoseconds(max(time.time_ns() - step.start_time.ToNanoseconds(), 0))
                step.error.CopyFrom(plain.to_error(asyncio.CancelledError("the run stopped"), with_traceback=False))
                recorder.step(step, recorder.snapshot(call.input), NOTHING)
            self.settle(hold)


def _is_low(budget: Budget) -> bool:
    return not fits(budget, int(budget.spent_tokens / budget.warn_at), to_nanos(budget.spent_usd / budget.warn_at))


def _warn(call: ModelCall, budget: Budget) -> None:
    _WARNINGS.labels(scope_of(budget)).inc()
    _say(call, standing_of(budget))


def _say(call: ModelCall, message: str) -> None:
    call.notice("budget", message)
    log.warning(message, run=call.scope.claim.lease.run_id, agent=call.scope.agent.name)
