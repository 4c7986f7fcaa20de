"""Turns a provider's figures, or LangChain's, into the quantities that have prices."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import Provider
from langchain_core.messages import BaseMessage

from stepwell_scheduler.policies.budgets.receipts import Served

_TIERS = ("priority", "flex")
"""The service tiers by which ChatOpenAI prefixes the names of a reply's counts."""


class Item(NamedTuple):
    """One line of a bill. Its counts have genai-prices' names, and its input includes what a cache held or took."""

    counts: Counter[str]
    model: str = ""
    """The model that served it, if the provider has said."""
    terms: Mapping[str, str] = {}

    @property
    def tokens(self) -> int:
        return self.counts["input_tokens"] + self.counts["output_tokens"]


def items_of(served: Served) -> Iterator[Item]:
    """Give the response's own item first."""
    counts = _extract(served.format, served.usage)
    counts.update(web_searches=served.web_searches, storage_searches=served.file_searches)
    yield Item(counts, served.model, served.terms)
    # Anthropic leaves these out of its totals.
    for extra in parts if isinstance(parts := served.usage.get("iterations"), list) else ():
        if isinstance(extra, dict) and extra.get("type") in ("compaction", "advisor_message"):
            terms = served.terms | ({"speed": "standard"} if extra.get("model") else {})
            yield Item(_extract(served.format, extra), str(extra.get("model") or served.model), terms)


def item_of(reply: BaseMessage) -> Item:
    usage = getattr(reply, "usage_metadata", None) or {}
    given = _whole_numbers(usage)
    counts = Counter(input_tokens=given["input_tokens"], output_tokens=given["output_tokens"])

    def detail(name: str) -> int:
        return given[name] + sum(given[f"{tier}_{name}"] for tier in _TIERS)

    if details := usage.get("input_token_details"):
        given += _whole_numbers(details)
        for_an_hour = given["ephemeral_1h_input_tokens"]
        counts.update(
            cache_read_tokens=detail("cache_read"),
            cache_write_tokens=max(detail("cache_creation"), given["ephemeral_5m_input_tokens"] + for_an_hour),
            cache_write_1h_tokens=for_an_hour,
            input_audio_tokens=given["audio"],
        )
    if details := usage.get("output_token_details"):
        counts["output_audio_tokens"] = _whole_numbers(details)["audio"]
    metadata = reply.response_metadata
    tier = next((tier for tier in _TIERS if tier in given), metadata.get("service_tier"))
    terms = {"service_tier": tier} if isinstance(tier, str) else {}
    return Item(_consistent(counts, given["total_tokens"]), str(metadata.get("model_name") or ""), terms)


@functools.cache
def _provider(id: str) -> Provider:
    return get_snapshot().find_provider(None, id, None)


def _extract(format: tuple[str, str], usage: Mapping[str, Any]) -> Counter[str]:
    try:
        _, found = _provider(format[0]).extract_usage({"usage": usage, "usageMetadata": usage}, api_flavor=format[1])
    except (ValueError, TypeError):
        return Counter()
    counts = _whole_numbers(vars(found))
    match usage.get("input_tokens_details") or usage.get("prompt_tokens_details"):
        case {"cache_write_tokens_details": {"ttl_12h_tokens": int(written)}} if written > 0:
            counts["cache_write_1h_tokens"] = written  # genai-prices has only this name for a long-lived write.
    return _consistent(counts, _whole_numbers(usage)["total_tokens"])


def _whole_numbers(figures: Mapping[str, Any]) -> Counter[str]:
    return Counter({name: count for name, count in figures.items() if isinstance(count, int) and count > 0})


def _consistent(counts: Counter[str], total: int) -> Counter[str]:
    """Make each part fit in its whole, whatever a server has reported."""
    read = counts["input_tokens"]
    if read:
        # Some providers count reasoning in the total alone.
        counts["output_tokens"] = max(counts["output_tokens"], total - read)
    counts["cache_read_tokens"] = min(counts["cache_read_tokens"], read)
    counts["cache_write_tokens"] = min(counts["cache_write_tokens"], read - counts["cache_read_tokens"])
    counts["cache_write_1h_tokens"] = min(counts["cache_write_1h_tokens"], counts["cache_write_tokens"])
    return counts
