"""The limits that the config gives, and budgets as the scripts describe them. See `lua/lib/accounts.lua`."""

from typing import Any, TypeAlias
from urllib.parse import unquote

from stepwell._config.budgets import BreakerLimitSettings, BudgetsSettings, LimitSettings, PeriodicLimitSettings
from stepwell._wire.budgets import NANOS, to_nanos
from stepwell._wire.names import name_of
from stepwell.v1 import budget_pb2 as pb
from stepwell.v1.checkpoint_pb2 import Lease
from stepwell.v1.run_state_pb2 import BudgetTerms
from stepwell_state import records
from stepwell_state.partitions import milliseconds

Scope: TypeAlias = pb.BudgetScope.ValueType
SHARED = (pb.BUDGET_SCOPE_USER, pb.BUDGET_SCOPE_AGENT, pb.BUDGET_SCOPE_TENANT)


def scope_name(scope: Scope) -> str:
    return name_of(pb.BudgetScope.DESCRIPTOR, scope).lower()


def account_name(scope: Scope, id: str) -> str:
    return f"{scope}:{id}"


class BudgetLimits:
    """Holds the config's limits, and combines them with what the scripts reply into Budget messages."""

    def __init__(self, settings: BudgetsSettings) -> None:
        scopes = (pb.BUDGET_SCOPE_RUN, pb.BUDGET_SCOPE_SESSION, *SHARED)
        self._limits = {scope: _encode_limit(getattr(settings, scope_name(scope))) for scope in scopes}
        self.configured = {str(scope): self._limits[scope] for scope in SHARED}
        self.have_breakers = any(b"breaker" in limit for limit in self._limits.values())
        self._shared = any(limit.keys() & {b"tokens", b"nanos", b"breaker"} for limit in self.configured.values())

    def budget(self, scope: Scope, id: str, view: dict[bytes, Any]) -> pb.Budget:
        """Build a budget from a view, which is an account's, or the record of a run or a session."""
        limit = self._limits[scope] | view.get(b"override", {})
        spent, reserved = view.get(b"spent", (0, 0)), view.get(b"reserved", (0, 0))
        spent = [own + below for own, below in zip(spent[:2], view.get(b"delegated", (0, 0)), strict=True)]
        budget = pb.Budget(
            scope=scope,
            id=id,
            tokens=limit.get(b"tokens"),
            usd=limit[b"nanos"] / NANOS if b"nanos" in limit else None,
            per=limit[b"per"],
            on_limit=limit[b"on_limit"],
            warn_at=limit[b"warn_at"],
            spent_tokens=int(spent[0]),
            spent_usd=spent[1] / NANOS,
            reserved_tokens=int(reserved[0]),
            reserved_usd=reserved[1] / NANOS,
            overridden=b"override" in view,
        )
        if b"closes" in view:
            budget.breaker_close_time.FromMilliseconds(view[b"closes"])
        return budget

    def account(self, packed: bytes) -> pb.Budget:
        view = records.unpack(packed)
        scope, _, id = view[b"name"].decode().partition(":")
        return self.budget(Scope(int(scope)), id, view)

    def terms(self, view: dict[bytes, Any], lease: Lease) -> BudgetTerms:
        """Return the run's and the session's budgets that a lease's holder must keep.

        A child gets those of its root.
        """
        payer, run_id, session_id = view, lease.run_id, lease.session_id
        if b"payer" in view:
            payer = view[b"payer"]
            run_id, session_id = payer[b"id"].decode(), unquote(payer[b"record"][b"session"])
        return BudgetTerms(
            run=self.budget(pb.BUDGET_SCOPE_RUN, run_id, payer[b"record"]),
            session=self.budget(pb.BUDGET_SCOPE_SESSION, session_id, payer[b"session"]),
            shared=self._shared,
            revision=view.get(b"revision", 0),
        )


def encode_amounts(tokens: int | None, usd: float | None) -> dict[bytes, Any]:
    amounts = {b"tokens": tokens, b"nanos": None if usd is None else to_nanos(usd)}
    return {field: amount for field, amount in amounts.items() if amount is not None}


def _encode_limit(settings: LimitSettings) -> dict[bytes, Any]:
    per = settings.per if isinstance(settings, PeriodicLimitSettings) else "total"
    limit = encode_amounts(settings.tokens, settings.usd) | {
        b"per": pb.BudgetPeriod.Value(f"BUDGET_PERIOD_{per.upper()}"),
        b"on_limit": pb.OnLimit.Value(f"ON_LIMIT_{settings.on_limit.upper()}"),
        b"warn_at": settings.warn_at,
    }
    if isinstance(settings, BreakerLimitSettings) and (breaker := settings.breaker):
        times = {b"window_ms": milliseconds(breaker.window), b"cooldown_ms": milliseconds(breaker.cooldown)}
        limit[b"breaker"] = encode_amounts(breaker.tokens, breaker.usd) | times
    return limit
