"""What a model's tokens cost: by the config, or else by the data that genai-prices ships."""

import contextlib
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice

from stepwell._config.budgets import PriceSettings
from stepwell_scheduler.calls.call import ModelCall

Price = Callable[[Usage, str | None], float]
"""From a call's tokens and its provider's service tier to dollars."""

PRICES = "budgets.prices"
_REMEMBERED = 1000


class Prices:
    def __init__(self, overrides: Mapping[str, PriceSettings]) -> None:
        # An environment variable's name loses its case.
        self._overrides = {name.lower(): _as_price(settings) for name, settings in overrides.items()}
        self._snapshot = get_snapshot()
        self._found: dict[tuple[str, type, str], Price | None] = {}

    def of(self, model: Any, name: str) -> Price | None:
        key = name, type(model), str(model.__dict__.get("openai_api_base") or "")
        try:
            return self._found[key]
        except KeyError:
            if len(self._found) >= _REMEMBERED:
                self._found.clear()
            price = self._found[key] = self._find(model, name, key[2])
            return price

    def _find(self, model: Any, name: str, url: str) -> Price | None:
        try:
            described = model._get_ls_params()
        except Exception:
            described = {}
        if name == type(model).__name__ and name.lower() not in self._overrides:
            name = described.get("ls_model_name") or name
        if name.lower() in self._overrides:
            return self._overrides[name.lower()]
        # By address first: many providers serve the same model through ChatOpenAI, each at its own price.
        for provider_id, address in ((None, url or None), (described.get("ls_provider"), None), (None, None))[
            not url :
        ]:
            with contextlib.suppress(LookupError):
                provider, info = self._snapshot.find_provider_model(name, None, provider_id, address)
                return lambda usage, tier: float(
                    info.calc_price(usage, provider, price_context={"service_tier": tier} if tier else None).total_price
                )
        return None


def price_of(call: ModelCall) -> Price | None:
    prices: Prices = call.scope.agent.parts[PRICES]
    return prices.of(call.model, call.step.name)


def _as_price(settings: PriceSettings) -> Price:
    rates = {f"{name}_mtok": Decimal(str(rate)) for name, rate in settings.model_dump(exclude_none=True).items()}
    price = ModelPrice(**rates)
    return lambda usage, _: float(price.calc_price(usage)["total_price"])
