"""Counts and prices a model call's tokens."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache

from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.budgets import estimates
from stepwell_scheduler.policies.budgets.prices import Prices
from stepwell_scheduler.policies.budgets.quantities import Item, item_of, items_of
from stepwell_scheduler.policies.budgets.receipts import Served, collecting, receipt_of, terms_in
from stepwell_scheduler.policies.policy import Links, Policy, Services


class TokenMeter(Policy):
    """Writes each try's tokens and cost into its step."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._prices = services.shared(Prices)

    def links(self) -> Links:
        return Links(model=self._count_tokens, internal=self._count_tokens)

    async def _count_tokens(self, call: ModelCall, next: Next) -> Any:
        refused = False
        with collecting(call):
            try:
                return await next()
            except Exception as error:
                # A provider does not bill a request that it has refused. One that timed out, it may have served.
                refused = not (_written(call) or _is_timeout(error) or any(one.finished for one in _responses(call)))
                raise
            finally:
                call.step.parent_tool = _tool_around(call)
                if not refused:
                    meter(call, self._prices)


def meter(call: ModelCall, prices: Prices) -> None:
    """A reply without usage, or one that was cut off, is charged as a flagged estimate, never as zero."""
    items, usage, asked = _items(call), call.step.usage, asked_terms(call)
    usage.input_tokens = sum(item.counts["input_tokens"] for item in items)
    usage.output_tokens = sum(item.counts["output_tokens"] for item in items)
    usage.cached_tokens = sum(item.counts["cache_read_tokens"] for item in items)
    usage.total_tokens = usage.input_tokens + usage.output_tokens
    priced = [(item, price) for item in items if (price := prices.of(call, item.model))]
    call.step.unpriced = len(priced) < len(items)
    usage.usd = sum(price(item.counts, {**asked, **item.terms}) for item, price in priced)


def asked_terms(call: ModelCall) -> dict[str, str]:
    """Give the service tier, speed and region that the call asks for."""
    fields = getattr(call.model, "__dict__", {})
    sources = fields, fields.get("model_kwargs"), call.options, call.options.get("extra_body", fields.get("extra_body"))
    return {name: value for one in sources if isinstance(one, Mapping) for name, value in terms_in(one).items()}


def _items(call: ModelCall) -> list[Item]:
    responses = _responses(call)
    groups = [list(items_of(served)) for served in responses]
    items = [item for group in groups for item in group]
    if _is_from_cache(call):
        return [item for item in items if item.tokens]
    # Each choice carries the usage of the whole call.
    reported = item_of(call.replies[0]) if call.replies else Item(Counter())
    # A receipt has only what came through the SDKs that Stepwell knows.
    if not items or reported.tokens > sum(item.tokens for item in items):
        _estimate_what_is_missing(call, reported, finished=True)
        return [reported]
    _estimate_what_is_missing(call, groups[-1][0], finished=responses[-1].finished)
    return items


def _estimate_what_is_missing(call: ModelCall, item: Item, *, finished: bool) -> None:
    counts, usage = item.counts, call.step.usage
    if counts["input_tokens"]:
        estimates.correct_estimates(call, counts["input_tokens"])
    else:
        usage.estimated = True
        counts["input_tokens"] = estimates.estimate_request(call)
    if not finished or (not counts["output_tokens"] and (usage.estimated or call.streamed)):
        usage.estimated = True
        written = max(estimates.count_messages(call.replies), _written_tokens(call))
        counts["output_tokens"] = max(counts["output_tokens"], math.ceil(written))


def _responses(call: ModelCall) -> list[Served]:
    return receipt_of(call).responses


def _is_from_cache(call: ModelCall) -> bool:
    """LangChain marks a reply from its cache by a cost of zero, and leaves it the tokens that it once took."""
    usage = getattr(call.replies[0], "usage_metadata", None) if call.replies else None
    if not usage or usage.get("total_cost") != 0:
        return False
    cache = getattr(call.model, "cache", False)
    return isinstance(cache, BaseCache) or (cache is not False and get_llm_cache() is not None)


def _written(call: ModelCall) -> int:
    """Give how many characters of text, reasoning and arguments the provider has sent."""
    arguments = sum(len(piece.get("args") or "") for piece in call.call_pieces)
    return max(call.streamed + arguments, sum(one.written for one in _responses(call)))


def _written_tokens(call: ModelCall) -> float:
    """Only the stream's length is kept, so it is taken to be in the script of the last message."""
    sample = (call.input[-1].text if call.input else "") or " "
    return _written(call) * estimates.count_text(sample) / len(sample)


def _tool_around(call: ModelCall) -> str:
    return next((outer.step.name for outer in call.ancestors() if isinstance(outer, ToolCall)), "")


def _is_timeout(error: Exception) -> bool:
    """Each provider's SDK has a class of its own."""
    return any("Timeout" in kind.__name__ for kind in type(error).__mro__)
