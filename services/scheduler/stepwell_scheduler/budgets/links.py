from typing import Any

from stepwell_scheduler.calls.call import ModelCall, Next


async def reserve(call: ModelCall, next: Next) -> Any:
    return await next()
