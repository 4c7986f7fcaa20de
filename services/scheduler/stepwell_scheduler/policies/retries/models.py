"""The link that tries a model call again after a transient error, and then tries the fallback models."""

import asyncio
from typing import Any

import httpx

from stepwell._concurrency.backoff import backoff
from stepwell._tools.failures import MAX_PAUSE_SECONDS, retry_after
from stepwell.v1.run_pb2 import RUN_ACTIVITY_RETRY
from stepwell_scheduler.calls.call import Call, ModelCall, Next
from stepwell_scheduler.calls.stopping import Refused
from stepwell_scheduler.engine import providers
from stepwell_scheduler.policies.retries.stream_ends import DoubtfulEnd


async def retry(call: ModelCall, next: Next) -> Any:
    settings, asked = call.scope.agent.settings.models, (call.model, call.options)
    fallbacks, failures = list(call.scope.agent.fallbacks), 0
    try:
        while True:
            try:
                return await next()
            except DoubtfulEnd:
                call.decide("retry", f"{call.step.name} gave no finish reason; asking again, to see if it ever does")
                call.probing = call.delivered
                call.start_over()
            except Exception as error:
                if call.delivered or not is_transient(error):
                    raise
                failures += 1
                cause = f"{call.step.name} failed with {type(error).__name__}"
                seconds = max(backoff(failures, first=settings.backoff, longest=MAX_PAUSE_SECONDS), retry_after(error))
                if failures <= providers.retries(call.model, settings.retries) and seconds <= MAX_PAUSE_SECONDS:
                    call.notice("retry", f"{cause}; trying again in {seconds:.1f} s")
                    await pause(call, seconds)
                    call.start_over()
                elif not fallbacks:
                    raise
                else:
                    call.model = fallbacks.pop(0)
                    call.options, failures = providers.options_for(call.model, asked[1]), 0
                    call.start_over()
                    call.notice("retry", f"{cause}; falling back on {call.step.name}")
    finally:
        call.model, call.options = asked


def is_transient(error: BaseException) -> bool:
    # OpenAI reports an empty account as a rate limit.
    if getattr(error, "code", None) == "insufficient_quota":
        return False
    if isinstance(verdict := getattr(error, "is_retryable", None), bool):
        return verdict
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(status, int):
        return status in (408, 409, 429) or status >= 500
    return any(
        isinstance(one, TimeoutError | ConnectionError | httpx.TransportError) for one in (error, error.__cause__)
    )


async def pause(call: Call, seconds: float) -> None:
    call.scope.recorder.activity(RUN_ACTIVITY_RETRY, +1)
    try:
        await call.scope.bridge.call(asyncio.sleep(seconds))
    finally:
        call.scope.recorder.activity(RUN_ACTIVITY_RETRY, -1)
    if call.scope.latch.stop is not None:
        raise Refused
