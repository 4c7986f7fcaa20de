"""The long-term store outside any run: for a client, or for a graph's factory while a session is read."""

from collections.abc import Sequence
from typing import Any

import structlog

from stepwell.errors import EmbeddingFailed
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.embedding_call import EmbeddingModel
from stepwell_scheduler.engine.store import Store
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.policies.budgets.direct import DirectMeter
from stepwell_scheduler.policies.policy import Services

log = structlog.get_logger()


class DirectStore(Store):
    """Charges its embedding calls to a user and a tenant, and fails when another service is away."""

    def __init__(self, peers: Peers, services: Services, tenant: str, user: str) -> None:
        super().__init__(peers.store, tenant, services)
        self._meter = DirectMeter(services, peers)
        self._user = user

    async def meter(self, model: EmbeddingModel, texts: Sequence[str], embed: Next) -> Any:
        async def call() -> Any:
            try:
                return await embed()
            except Exception as error:
                # A provider's message can quote part of its key, so a client gets only the kind of error.
                log.warning("the store's embedding model failed", model=model.name, error=f"{error!r:.500}")
                message = f"the embedding model {model.name} failed with {type(error).__name__}"
                raise EmbeddingFailed(f"{message}; the scheduler's log has the cause") from error

        return await self._meter.meter(self._tenant, self._user, model, texts, call)
