"""One claim's reservations: kept here for the run and the session, and in state for the user, agent and tenant."""

import asyncio
import contextlib
import secrets
import threading
from collections.abc import Awaitable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

import structlog
from cachetools import LRUCache
from prometheus_client import Counter

from stepwell._wire.budgets import to_amount
from stepwell.errors import LeaseLost
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.budget_pb2 import Budget
from stepwell.v1.run_state_pb2 import BudgetTerms, ShareLimitsResponse
from stepwell_scheduler import plain
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.policies.budgets.family import FamilyShare
from stepwell_scheduler.policies.budgets.metering import meter
from stepwell_scheduler.policies.budgets.prices import Prices
from stepwell_scheduler.policies.budgets.run_usage import Charge, RunUsage, has_limit
from stepwell_scheduler.policies.budgets.wording import balance_of, owner_of, scope_of
from stepwell_scheduler.policies.policy import Services

log = structlog.get_logger()

_WARNINGS = Counter("stepwell_budget_warnings", "Budgets that passed their warning level.", ["scope"])
_TRIPS = Counter("stepwell_cost_breakers_opened", "Cost breakers that began to refuse new runs.", ["scope"])
for _scope in ("user", "agent"):  # A rate misses the count that creates a series.
    _TRIPS.labels(_scope)

_REMEMBERED = 10_000


@dataclass(eq=False, slots=True)
class Reservation:
    """The cost that one try of a model call has set aside."""

    call: ModelCall
    request: pb.Cost = field(default_factory=pb.Cost)
    estimate: pb.Cost = field(default_factory=pb.Cost)
    unpriced: bool = False
    id: str = ""
    """Set while state may have a reservation for it."""
    family: ShareLimitsResponse | None = None
    """What the root's other runs had taken when it was reserved."""


class _UnlimitedPayers:
    """Remembers the revision of the budgets at which no shared one limited an agent, tenant and user. Thread-safe."""

    def __init__(self, services: Services) -> None:
        self._revisions: LRUCache[tuple[str, str, str], int] = LRUCache(_REMEMBERED)
        self._lock = threading.Lock()

    def note(self, payer: tuple[str, str, str], revision: int) -> None:
        with self._lock:
            self._revisions[payer] = revision

    def revision_of(self, payer: tuple[str, str, str]) -> int | None:
        with self._lock:
            return self._revisions.get(payer)


class BudgetAccount:
    """Reserves a model call's estimated cost in every budget scope, and settles it afterwards. Thread-safe."""

    def __init__(self, run: RunContext, services: Services) -> None:
        self._claim = run.claim
        self._committer = run.checkpoints.committer
        self._terms = run.claim.budgets
        self._payer = run.agent.name, run.tenant, run.user_id
        self._peers = services.peers
        self._bridge = services.bridge
        self._prices = services.shared(Prices)
        self._unlimited = services.shared(_UnlimitedPayers)
        self._share = services.per_run(FamilyShare).of(run)
        self._usage = services.per_run(RunUsage).of(run)
        self._lock = threading.Lock()
        self._open: set[Reservation] = set()
        run.stop.when_cancelled.add_done_callback(self._cut_off)

    @property
    def terms(self) -> BudgetTerms:
        if (response := self._committer.last_response).HasField("budgets"):
            self._terms = response.budgets
        return self._terms

    @property
    def needs_price(self) -> bool:
        terms = self.terms
        return terms.run.HasField("usd") or terms.session.HasField("usd") or self._must_ask(terms)

    async def reserve(self, reservation: Reservation) -> pb.ReserveResponse | None:
        """Returns the refusal, if there is one. What has been set aside stays so until `settle`."""
        terms = self.terms
        with self._lock:
            self._open.add(reservation)
        if refusal := await self._reserve_own(reservation, terms):
            return refusal
        if not self._must_ask(terms):
            return None
        reservation.id = reservation.id or secrets.token_hex(12)
        response = await self._bridge.call(self._ask(reservation))
        if response.verdict == pb.RESERVE_VERDICT_UNLIMITED:
            self._unlimited.note(self._payer, terms.revision)
            reservation.id = ""
        return response if response.HasField("budget") else None

    def settle(self, reservation: Reservation) -> Future[None] | None:
        """Charge the step's usage, once. The future, if there is one, is done when state has it too."""
        usage = reservation.call.step.usage
        with self._lock:
            if reservation not in self._open:
                return None
            self._open.remove(reservation)
        cost, terms = pb.Cost(tokens=usage.total_tokens, usd=usage.usd), self.terms
        charge = self._usage.charge(reservation, to_amount(cost))
        news = [self._tell(reservation, cost)] if reservation.id else []
        if self._is_shared(terms):
            news.append(self._tell_family(reservation, charge, terms))
        else:
            _warn(reservation.call, self._usage.newly_past_warning(charge, terms, None, None))
        return self._bridge.detach(_together(news)) if news else None

    def _is_shared(self, terms: BudgetTerms) -> bool:
        return self._share.in_family and (has_limit(terms.run) or has_limit(terms.session))

    async def _reserve_own(self, reservation: Reservation, terms: BudgetTerms) -> pb.ReserveResponse | None:
        need = to_amount(reservation.estimate)
        if self._is_shared(terms):
            self._usage.announce(reservation, need)
            reservation.family = await self._share.ask()
        refusal = self._usage.reserve(reservation, need, terms, reservation.family, unpriced=reservation.unpriced)
        if refusal and reservation.family:
            self._share.tell()
        return refusal

    async def _tell_family(self, reservation: Reservation, charge: Charge, terms: BudgetTerms) -> None:
        """Calls that overlap can pass a warning level that none would pass alone, so this takes a new reading."""
        with contextlib.suppress(LeaseLost):
            _warn(
                reservation.call,
                self._usage.newly_past_warning(charge, terms, reservation.family, await self._share.exchange()),
            )

    def _must_ask(self, terms: BudgetTerms) -> bool:
        return terms.shared or terms.revision not in (0, self._unlimited.revision_of(self._payer))

    async def _ask(self, reservation: Reservation) -> pb.ReserveResponse:
        claim = self._claim
        request = pb.ReserveRequest(
            lease=claim.lease,
            id=reservation.id,
            user_id=claim.run.run.user_id,
            agent=claim.run.run.agent,
            estimate=reservation.estimate,
            request=reservation.request,
            unpriced=reservation.unpriced,
        )
        return await self._peers.reservations.Reserve(request)

    async def _tell(self, reservation: Reservation, cost: pb.Cost) -> None:
        request = pb.SettleRequest(tenant=self._claim.lease.tenant, id=reservation.id, cost=cost)
        response = await self._peers.reservations.Settle(request)
        _warn(reservation.call, response.warned)
        for budget in response.tripped:
            _TRIPS.labels(scope_of(budget)).inc()
            _say(reservation.call, f"{owner_of(budget)} is spending too fast, so its cost breaker now refuses new runs")

    def _cut_off(self, _: object) -> None:
        """Charge the calls that are still going when the run stops. Their own ends would miss its last commit."""
        with self._lock:
            under_way = [reservation for reservation in self._open if reservation.call.ran]
        for reservation in under_way:
            call, step = reservation.call, reservation.call.step
            if not step.HasField("duration"):
                if not step.usage.total_tokens:
                    meter(call, self._prices)
                call.stamp()
                step.error.CopyFrom(plain.to_error(asyncio.CancelledError("the run stopped"), with_traceback=False))
            # Also one that has just ended, and whose thread has yet to record it. A step is recorded only once.
            call.run.trace.step(step, call.input_ref())
            self.settle(reservation)


async def _together(work: Sequence[Awaitable[None]]) -> None:
    await asyncio.gather(*work)


def _warn(call: ModelCall, budgets: Iterable[Budget]) -> None:
    for budget in budgets:
        _WARNINGS.labels(scope_of(budget)).inc()
        _say(call, balance_of(budget))


def _say(call: ModelCall, message: str) -> None:
    call.notice("budget", message)
    log.warning(message, run=call.run.id, agent=call.run.agent.name)
