"""A user's own function as a rule."""

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from stepwell_scheduler.policies.guardrails.spans import Detector, Span


class BadVerdict(TypeError):
    """A user's function has returned something that is no verdict. The message holds nothing of the text."""


def from_function(function: Callable[[str], Any], seconds: float) -> Detector:
    def detect(text: str) -> list[Span]:
        verdict = function(text)
        if inspect.isawaitable(verdict):
            verdict = asyncio.run_coroutine_threadsafe(asyncio.wait_for(verdict, seconds), _loop()).result()
        if verdict is None or isinstance(verdict, bool):
            return [Span(0, len(text))] if verdict else []
        if isinstance(verdict, list) and all(_is_span(one, len(text)) for one in verdict):
            return [Span(*one) for one in verdict]
        raise BadVerdict(
            f"it returned a {type(verdict).__name__}; return True, False, or a list of (start, end) within the text"
        )

    return detect


def _is_span(value: object, length: int) -> bool:
    match value:
        case (int(start), int(end)):
            return 0 <= start < end <= length
    return False


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One that lasts, since a function's client is tied to it. The graph loop may be blocked by the very caller."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="guardrails", daemon=True).start()
    return loop
