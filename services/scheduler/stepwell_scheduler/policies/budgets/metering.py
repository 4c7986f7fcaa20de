"""Counts and prices a model call's tokens."""

import math
from collections import Counter
from typing import Any

from genai_prices import Usage

from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.budgets import estimates
from stepwell_scheduler.policies.budgets.prices import Prices
from stepwell_scheduler.policies.policy import Links, Policy, Services

_TIERS = ("priority", "flex")
"""The service tiers by which ChatOpenAI prefixes the names of a reply's counts."""


class TokenMeter(Policy):
    """Writes each try's tokens and cost into its step."""

    def __init__(self, agent: AgentSpec, services: Services) -> None:
        self._prices = services.shared(Prices)

    def links(self) -> Links:
        return Links(model=self._count_tokens, internal=self._count_tokens)

    async def _count_tokens(self, call: ModelCall, next: Next) -> Any:
        refused = False
        try:
            return await next()
        except Exception as error:
            # A provider does not bill a request that it has refused. One that timed out, it may have served.
            refused = not (call.streamed or _is_timeout(error))
            raise
        finally:
            call.step.parent_tool = _tool_around(call)
            if not refused:
                meter(call, self._prices)


def meter(call: ModelCall, prices: Prices) -> None:
    """A reply without usage, or one that was cut off, is charged as a flagged estimate, never as zero."""
    usage, counts = call.step.usage, _reported(call)
    if counts["input_tokens"]:
        estimates.correct_estimates(call, counts["input_tokens"])
    else:
        usage.estimated = True
        counts["input_tokens"] = estimates.estimate_request(call)
    if not counts["output_tokens"] and (usage.estimated or call.streamed):
        usage.estimated = True
        counts["output_tokens"] = math.ceil(estimates.count_messages(call.replies) or _streamed_tokens(call))
    usage.input_tokens, usage.output_tokens = counts["input_tokens"], counts["output_tokens"]
    # Some providers count reasoning in the total alone.
    usage.total_tokens = max(counts["total_tokens"], usage.input_tokens + usage.output_tokens)
    # LangChain's input includes what was read from a cache and written to it, whatever the provider's own does.
    usage.cached_tokens = read = min(_detail(counts, "cache_read"), usage.input_tokens)
    if (price := prices.of(call)) is None:
        call.step.unpriced = True
        return
    for_an_hour = counts["ephemeral_1h_input_tokens"]
    written = max(_detail(counts, "cache_creation"), counts["ephemeral_5m_input_tokens"] + for_an_hour)
    written = min(written, usage.input_tokens - read)
    tokens = Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.total_tokens - usage.input_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(for_an_hour, written),
    )
    usage.usd = price(tokens, next((tier for tier in _TIERS if tier in counts), None))


def _reported(call: ModelCall) -> Counter[str]:
    counts: Counter[str] = Counter()
    # Each choice carries the usage of the whole call.
    for reply in call.replies[:1]:
        reported = getattr(reply, "usage_metadata", None) or {}
        for name, count in (*reported.items(), *(reported.get("input_token_details") or {}).items()):
            if isinstance(count, int):
                counts[name] += max(count, 0)
    return counts


def _detail(counts: Counter[str], name: str) -> int:
    return counts[name] + sum(counts[f"{tier}_{name}"] for tier in _TIERS)


def _streamed_tokens(call: ModelCall) -> float:
    """Only the stream's length is kept, so it is taken to be in the script of the last message."""
    sample = (call.input[-1].text if call.input else "") or " "
    return call.streamed * estimates.count_text(sample) / len(sample)


def _tool_around(call: ModelCall) -> str:
    return next((outer.step.name for outer in call.ancestors() if isinstance(outer, ToolCall)), "")


def _is_timeout(error: Exception) -> bool:
    """Each provider's SDK has a class of its own."""
    return any("Timeout" in kind.__name__ for kind in type(error).__mro__)
