"""The link that counts a model call's tokens."""

import math
from typing import Any

from langchain_core.messages.utils import count_tokens_approximately

from stepwell_scheduler.calls.call import ModelCall, Next

_CHARACTERS_A_TOKEN = 4


async def count_tokens(call: ModelCall, next: Next) -> Any:
    """A reply without usage, or one that was cut off, is charged as a flagged estimate, never as zero."""
    try:
        return await next()
    finally:
        usage = call.step.usage
        reported = [getattr(reply, "usage_metadata", None) for reply in call.replies]
        if reported and all(reported):
            usage.input_tokens = sum(one["input_tokens"] for one in reported if one)
            usage.output_tokens = sum(one["output_tokens"] for one in reported if one)
            usage.total_tokens = sum(one["total_tokens"] for one in reported if one)
        elif call.replies or call.streamed:
            usage.estimated = True
            usage.input_tokens = count_tokens_approximately(call.input)
            streamed = math.ceil(call.streamed / _CHARACTERS_A_TOKEN)
            usage.output_tokens = count_tokens_approximately(call.replies) if call.replies else streamed
            usage.total_tokens = usage.input_tokens + usage.output_tokens
