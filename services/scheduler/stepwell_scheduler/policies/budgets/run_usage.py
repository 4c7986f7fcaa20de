"""What one claim has spent and reserved of its run's and its session's budgets, and whether more fits."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stepwell._wire.budgets import NANOS, Amount, fits, to_amount, to_nanos
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.budget_pb2 import Budget
from stepwell.v1.run_state_pb2 import BudgetTerms, ShareLimitsResponse
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.policies.policy import Services


@dataclass(frozen=True, slots=True)
class Charge:
    """What a claim had spent before and after one charge."""

    before: Amount
    after: Amount


class RunUsage:
    """Counts what one claim has spent and reserved against its run's and its session's budgets. Thread-safe.

    Where a method takes `family`, that is a fresh reading of what the root's other runs take, if there are any.
    """

    def __init__(self, run: RunContext, services: Services) -> None:
        terms = run.claim.budgets
        self._at_claim = [(one.spent_tokens, to_nanos(one.spent_usd)) for one in (terms.run, terms.session)]
        self._lock = threading.Lock()
        self._spent: Amount = 0, 0
        self._reserved: dict[object, Amount] = {}

    def read(self) -> tuple[Amount, Amount]:
        """Give what is spent, and what is reserved."""
        with self._lock:
            return self._spent, total(self._reserved.values())

    def announce(self, key: object, need: Amount) -> None:
        """Count an amount as reserved before it is known to fit, so that the family sees it first."""
        with self._lock:
            self._reserved[key] = need

    def reserve(
        self, key: object, need: Amount, terms: BudgetTerms, family: ShareLimitsResponse | None, *, unpriced: bool
    ) -> pb.ReserveResponse | None:
        """Returns the refusal, if there is one."""
        others = to_amount(family.others.reserved) if family else (0, 0)
        with self._lock:
            self._reserved.pop(key, None)
            held = total([others, *self._reserved.values()])
            if (refusal := _refusal(self._balances(self._spent, terms, family), need, held, unpriced)) is None:
                self._reserved[key] = need
        return refusal

    def charge(self, key: object, cost: Amount) -> Charge:
        """Charge a cost in the place of what the key has reserved."""
        with self._lock:
            self._reserved.pop(key, None)
            before, self._spent = self._spent, total([self._spent, cost])
            return Charge(before, self._spent)

    def newly_past_warning(
        self,
        charge: Charge,
        terms: BudgetTerms,
        earlier: ShareLimitsResponse | None,
        family: ShareLimitsResponse | None,
    ) -> list[Budget]:
        """Give the budgets that have passed their warning level with this charge, or since an earlier reading."""
        if not any(map(_is_past_warning, after := self._balances(charge.after, terms, family))):
            return []
        pairs = zip(self._balances(charge.before, terms, earlier), after, strict=True)
        return [now for then, now in pairs if _is_past_warning(now) and not _is_past_warning(then)]

    def _balances(self, spent: Amount, terms: BudgetTerms, family: ShareLimitsResponse | None) -> list[Budget]:
        """Give the run's and the session's budgets, where they have a limit, if this claim has spent that much."""
        elsewhere = map(to_amount, (family.others.spent, family.session_spent)) if family else self._at_claim
        budgets = []
        for limit, rest in zip((terms.run, terms.session), elsewhere, strict=True):
            if has_limit(limit):
                budgets.append(budget := Budget())
                budget.CopyFrom(limit)
                budget.spent_tokens = rest[0] + spent[0]
                budget.spent_usd = (rest[1] + spent[1]) / NANOS
        return budgets


def total(amounts: Iterable[Amount]) -> Amount:
    tokens, nanos = map(sum, zip((0, 0), *amounts, strict=True))
    return tokens, nanos


def has_limit(budget: Budget) -> bool:
    return budget.HasField("tokens") or budget.HasField("usd")


def _refusal(budgets: Sequence[Budget], need: Amount, held: Amount, unpriced: bool) -> pb.ReserveResponse | None:
    crowded = None
    for budget in budgets:
        tokens, nanos = budget.spent_tokens + need[0], to_nanos(budget.spent_usd) + need[1]
        if unpriced and budget.HasField("usd"):
            return pb.ReserveResponse(verdict=pb.RESERVE_VERDICT_UNPRICED, budget=budget)
        if not fits(budget, tokens, nanos):
            return pb.ReserveResponse(verdict=pb.RESERVE_VERDICT_SPENT, budget=budget)
        if not fits(budget, tokens + held[0], nanos + held[1]):
            budget.reserved_tokens, budget.reserved_usd = held[0], held[1] / NANOS
            crowded = pb.ReserveResponse(verdict=pb.RESERVE_VERDICT_CROWDED, budget=budget)
    return crowded


def _is_past_warning(budget: Budget) -> bool:
    return not fits(budget, int(budget.spent_tokens / budget.warn_at), to_nanos(budget.spent_usd / budget.warn_at))
