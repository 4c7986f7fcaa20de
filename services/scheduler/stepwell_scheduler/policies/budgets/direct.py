"""Meters the embedding calls that belong to no run, and so pass no chain."""

import asyncio
import itertools
import math
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import structlog

from stepwell._concurrency.backoff import backoff
from stepwell.errors import BudgetExceeded, Unavailable
from stepwell.v1 import reservation_pb2 as pb
from stepwell.v1.checkpoint_pb2 import Lease
from stepwell.v1.direct_usage_pb2 import CountUsageRequest
from stepwell.v1.trace_pb2 import STEP_KIND_MODEL, Step
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.embedding_call import EmbeddingModel
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.budgets.estimates import count_text
from stepwell_scheduler.policies.budgets.prices import Prices
from stepwell_scheduler.policies.budgets.wording import owner_of, shortfall_of
from stepwell_scheduler.policies.policy import Services

log = structlog.get_logger()

_CROWDED_TRIES = 10


class _DirectCall:
    """An embedding call outside any run, with as much of a model call as a price depends on."""

    def __init__(self, model: EmbeddingModel) -> None:
        self.model = model.embeddings
        self.step = Step(kind=STEP_KIND_MODEL, name=model.name, provider=model.provider)
        self.step.start_time.GetCurrentTime()

    def describe_model(self) -> Mapping[str, Any]:
        return {"ls_provider": self.step.provider or None}


class DirectMeter:
    """Charges a call to the budgets of its user and its tenant, and adds it to their usage. Thread-safe."""

    def __init__(self, services: Services, peers: Peers) -> None:
        self._prices = services.shared(Prices)
        self._bridge = services.bridge
        self._peers = peers

    async def meter(self, tenant: str, user: str, model: EmbeddingModel, texts: Sequence[str], embed: Next) -> Any:
        step = (call := _DirectCall(model)).step
        cost = pb.Cost(tokens=math.ceil(sum(map(count_text, texts))))
        price = self._prices.of(call)
        cost.usd = price({"input_tokens": cost.tokens}, {}) if price else 0
        # No run holds this lease, so state charges the request by itself if nothing settles it.
        request = pb.ReserveRequest(
            lease=Lease(tenant=tenant),
            id=secrets.token_hex(12),
            user_id=user,
            estimate=cost,
            request=cost,
            unpriced=price is None,
        )
        is_reserved, settlement = await self._bridge.call(self._reserve(request, model)), pb.Cost()
        try:
            result = await embed()
            settlement = cost
        finally:
            if is_reserved:
                await self._bridge.call(self._settle(pb.SettleRequest(tenant=tenant, id=request.id, cost=settlement)))
        step.usage.input_tokens = step.usage.total_tokens = cost.tokens
        step.usage.usd, step.usage.estimated, step.unpriced = cost.usd, True, request.unpriced
        self._bridge.spawn(self._count(CountUsageRequest(tenant=tenant, user_id=user, step=step)))
        return result

    async def _reserve(self, request: pb.ReserveRequest, model: EmbeddingModel) -> bool:
        """Returns whether there is something to settle."""
        for tries in itertools.count(1):
            response = await self._peers.reservations.Reserve(request)
            if response.verdict != pb.RESERVE_VERDICT_CROWDED or tries == _CROWDED_TRIES:
                break
            await asyncio.sleep(backoff(tries, first=0.02, longest=1.0))
        if response.verdict == pb.RESERVE_VERDICT_UNPRICED:
            raise BudgetExceeded(
                f"{owner_of(response.budget)} has a budget in dollars, and the model {model.name!r} has no known "
                f'price; add [prices."{model.name}"] with its input and output to the config'
            )
        if response.HasField("budget"):
            raise BudgetExceeded(shortfall_of(response.budget, request.estimate, 0))
        return response.verdict == pb.RESERVE_VERDICT_RESERVED

    async def _settle(self, request: pb.SettleRequest) -> None:
        await self._peers.reservations.Settle(request)

    async def _count(self, request: CountUsageRequest) -> None:
        """A client does not wait for the observer, nor fail with it."""
        try:
            await self._peers.direct_usage.CountUsage(request)
        except Unavailable as error:
            log.warning("an embedding call may be missing from usage", tenant=request.tenant, error=str(error))
