"""What a model's tokens cost: by the config, or else by the data that genai-prices ships."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from cachetools import LRUCache, cached
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Tier, TieredPrices

from stepwell._config.budgets import PriceSettings
from stepwell.v1.trace_pb2 import Step
from stepwell_scheduler.policies.policy import Services

Price = Callable[[Mapping[str, int], Mapping[str, str]], float]
"""From a call's counts, by genai-prices' names, and the tier, speed and region that served it, to dollars."""

_REMEMBERED = 1000
_ADDRESSES = ("azure_endpoint", "openai_api_base", "anthropic_api_url", "base_url")
_SEARCHES = ("web_searches", "storage_searches")
_TOTALS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")
_OPENAI_TIERS = {"flex": 0.5, "priority": 2.0, "fast": 2.0, "ultrafast": 6.0}
_FACTORS: Mapping[tuple[str, str], Mapping[str, float]] = {
    ("openai", "service_tier"): _OPENAI_TIERS,
    ("azure", "service_tier"): _OPENAI_TIERS,
    ("google", "service_tier"): {"flex": 0.5, "priority": 1.8},
    ("anthropic", "speed"): {"fast": 6.0},
    ("anthropic", "inference_geo"): {"us": 1.1},
}
"""What providers multiply the price of tokens by, for the models that the data has no such price for."""


class PricedCall(Protocol):
    """Matches a model call, in a run or outside one."""

    model: Any
    step: Step

    def describe_model(self) -> Mapping[str, Any]: ...


class _Identity(NamedTuple):
    """All that tells one model's price from another's."""

    name: str
    deployment: str
    address: str
    provider: str
    kind: type


class Prices:
    """Finds each model's price, and remembers it. Thread-safe."""

    def __init__(self, services: Services) -> None:
        # An environment variable's name loses its case.
        self._overrides = {name.lower(): _configured(one) for name, one in services.settings.prices.items()}
        self._snapshot = get_snapshot()
        remember = cached(LRUCache(_REMEMBERED), key=lambda _, *key: key, lock=threading.Lock())
        self._remembered = remember(self._find)

    def of(self, call: PricedCall, served_by: str = "") -> Price | None:
        """Give the price of a call's model, or of the one that its provider says has served it, if there is one."""
        return self._remembered(call, _identity(call), served_by)

    def _find(self, call: PricedCall, model: _Identity, served_by: str) -> Price | None:
        asked = _spellings(model.name)
        is_nameless = model.name == model.deployment or call.step.name == model.kind.__name__
        for name in (model.deployment, *asked, model.kind.__name__ if is_nameless else ""):
            if name.lower() in self._overrides:
                return self._overrides[name.lower()]
        # An embedding model names no provider, but the name of its package does.
        package = model.kind.__module__.partition(".")[0]
        provider = str(
            call.describe_model().get("ls_provider") or (package if package.startswith("langchain_") else "")
        )
        # By address first: many providers serve the same model through ChatOpenAI, each at its own price.
        places = [(None, model.address), ("aws" if "bedrock" in provider else provider, None)]
        # Bedrock prices by the region in the name that was asked for, and its replies leave that out.
        served = _spellings(served_by) if served_by and "bedrock" not in provider + model.address else []
        for name in (*served, *asked):
            if name.lower() in self._overrides:
                return self._overrides[name.lower()]
            for provider_id, address in (*filter(any, places), (None, None)):
                with contextlib.suppress(LookupError):
                    seller, info = self._snapshot.find_provider_model(name, None, provider_id, address)
                    return functools.partial(_listed, seller.id, info)
        return None


def priced_name(call: PricedCall) -> str:
    """Give the name under which the config can give the call's model a price."""
    return _identity(call).name


def _identity(call: PricedCall) -> _Identity:
    name, kind, fields = call.step.name, type(call.model), getattr(call.model, "__dict__", {})
    if name == kind.__name__:
        name = call.describe_model().get("ls_model_name") or name
    address = next(filter(None, map(fields.get, _ADDRESSES)), None) or getattr(
        fields.get("root_client"), "base_url", ""
    )
    deployment = fields.get("deployment_name") or (fields.get("azure_endpoint") and fields.get("deployment"))
    return _Identity(name, str(deployment or ""), str(address), call.step.provider, kind)


def _spellings(name: str) -> list[str]:
    """Google's names can be paths, such as `models/gemini-2.5-flash`, and Vertex AI's can end in `@VERSION`."""
    is_googles = name.startswith(("models/", "publishers/", "projects/"))
    bare = name.rpartition("models/")[2] if is_googles else name
    return list(dict.fromkeys([name, bare, bare.partition("@")[0] or bare]))


def _listed(seller: str, info: ModelInfo, counts: Mapping[str, int], terms: Mapping[str, str]) -> float:
    factor = 1.0
    for term, value in terms.items():
        if (usual := _FACTORS.get((seller, term), {}).get(value)) and not any(
            variant.when == {term: value} for variant in info.price_variants or ()
        ):
            factor *= usual
    price = info.get_prices(datetime.now(UTC), dict(terms))
    return _cost(_with_long_writes(price) if counts.get("cache_write_1h_tokens") else price, counts, factor)


def _with_long_writes(price: ModelPrice) -> ModelPrice:
    """A long-lived write to a cache costs twice as much as plain input, where the data does not say."""
    rates = {name: rate for name, rate in vars(price).items() if rate is not None}
    if {"input_mtok", "cache_write_mtok"} <= rates.keys():
        rates.setdefault("cache_write_1h_mtok", _doubled(rates["input_mtok"]))
    return ModelPrice(**rates)


def _doubled(rate: Decimal | TieredPrices) -> Decimal | TieredPrices:
    if isinstance(rate, TieredPrices):
        return TieredPrices(2 * rate.base, [Tier(tier.start, 2 * tier.price) for tier in rate.tiers])
    return 2 * rate


def _configured(settings: PriceSettings) -> Price:
    rates = {
        f"{name}_kcount" if name in _SEARCHES else f"{name}_mtok": Decimal(str(rate))
        for name, rate in settings.model_dump(exclude_none=True).items()
    }
    if "cache_write_1h_mtok" in rates:
        rates.setdefault("cache_write_mtok", rates["input_mtok"])
    price = ModelPrice(**rates)
    return lambda counts, _: _cost(price, counts, 1.0)


def _cost(price: ModelPrice, counts: Mapping[str, int], factor: float) -> float:
    given = {name: count for name, count in counts.items() if count}
    # Each estimate is of plain text, and genai-prices takes longer over a sum than a step takes to be stored.
    if given.keys() <= {"input_tokens", "output_tokens"} and TieredPrices not in map(type, vars(price).values()):
        request, read, written = _text_rates(tuple(vars(price).items()))
        tokens = read * given.get("input_tokens", 0) + written * given.get("output_tokens", 0)
        return float(request + tokens) + float(tokens) * (factor - 1)
    if "cache_read_tokens" in given:
        # A provider leaves out a kind of input of which its cache held none, and genai-prices must be told that.
        for kind in ("audio", "image", "video"):
            if f"input_{kind}_tokens" in given:
                given.setdefault(f"cache_{kind}_read_tokens", 0)
    try:
        cost = price.calc_price(Usage(**given))
    except ValueError:  # The kinds of token do not add up, so all are taken as text.
        cost = price.calc_price(Usage(**{name: counts.get(name, 0) for name in (*_TOTALS, *_SEARCHES)}))
    return float(cost["total_price"]) + float(cost["input_price"] + cost["output_price"]) * (factor - 1)


@functools.lru_cache(_REMEMBERED)
def _text_rates(rates: tuple[tuple[str, Any], ...]) -> tuple[Decimal, Decimal, Decimal]:
    """Give what a price with no tiers asks for a request, for a token of input and for one of output."""
    cost = ModelPrice(**dict(rates)).calc_price(Usage(input_tokens=1, output_tokens=1))
    return cost["total_price"] - cost["input_price"] - cost["output_price"], cost["input_price"], cost["output_price"]
