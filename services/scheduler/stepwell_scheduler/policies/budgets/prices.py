"""What a model's tokens cost: by the config, or else by the data that genai-prices ships."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Protocol

from cachetools import LRUCache, cached
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice

from stepwell._config.budgets import PriceSettings
from stepwell.v1.trace_pb2 import Step
from stepwell_scheduler.policies.policy import Services

Price = Callable[[Usage, str | None], float]
"""From a call's tokens and its provider's service tier to dollars."""

_REMEMBERED = 1000


class PricedCall(Protocol):
    """Matches a model call, in a run or outside one."""

    model: Any
    step: Step

    def describe_model(self) -> Mapping[str, Any]: ...


class Prices:
    """Finds each model's price, and remembers it. Thread-safe."""

    def __init__(self, services: Services) -> None:
        # An environment variable's name loses its case.
        self._overrides = {name.lower(): _as_price(one) for name, one in services.settings.prices.items()}
        self._snapshot = get_snapshot()
        self.of = cached(LRUCache(_REMEMBERED), key=_identity, lock=threading.Lock())(self._find)
        """Give the price of a call's model, or None if it has none."""

    def _find(self, call: PricedCall) -> Price | None:
        (name, kind, url), described = _identity(call), call.describe_model()
        if name == kind.__name__ and name.lower() not in self._overrides:
            name = described.get("ls_model_name") or name
        if name.lower() in self._overrides:
            return self._overrides[name.lower()]
        # By address first: many providers serve the same model through ChatOpenAI, each at its own price.
        by_address = [(None, url)] if url else []
        for provider_id, address in (*by_address, (described.get("ls_provider"), None), (None, None)):
            with contextlib.suppress(LookupError):
                provider, info = self._snapshot.find_provider_model(name, None, provider_id, address)
                return lambda usage, tier: float(
                    info.calc_price(usage, provider, price_context={"service_tier": tier} if tier else None).total_price
                )
        return None


def _identity(call: PricedCall) -> tuple[str, type, str]:
    return call.step.name, type(call.model), str(vars(call.model).get("openai_api_base") or "")


def _as_price(settings: PriceSettings) -> Price:
    rates = {f"{name}_mtok": Decimal(str(rate)) for name, rate in settings.model_dump(exclude_none=True).items()}
    price = ModelPrice(**rates)
    return lambda usage, _: float(price.calc_price(usage)["total_price"])
