"""Which failures are worth another try, and what a model is told about the rest."""

import difflib
import email.utils
import random
import time
from collections.abc import Sequence

from stepwell._config.tools import ToolPolicy
from stepwell.tools import ToolError
from stepwell.v1.journal_pb2 import CallFailure, CallOutcome

UNKNOWN = "Outcome unknown: this call was cut off, and may or may not have taken effect. Check before repeating it."
MAX_PAUSE_SECONDS = 60.0

_MAX_MESSAGE_CHARACTERS = 2000
_LISTED_TOOLS = 30
# By name, since httpx, requests, aiohttp and the SDKs built on them share no base class.
_NEVER_SENT = {
    "ConnectionRefusedError",
    "gaierror",
    "ConnectError",
    "ConnectTimeout",
    "PoolTimeout",
    "ClientConnectorError",
}
_NO_ANSWER = {"TimeoutError", "ConnectionError", "TransportError", "Timeout", "ClientConnectionError"}


class NotCalled(ToolError):
    """The gateway gave the call no permit, or has seen it go to its fallback before."""


def classify(error: BaseException) -> ToolError:
    if isinstance(error, ToolError):
        return error
    message = f"{type(error).__name__}: {error}"
    response = getattr(error, "response", None)
    status = (
        getattr(error, "status_code", None) or getattr(response, "status_code", None) or getattr(error, "status", None)
    )
    if isinstance(status, int):
        turned_away = status in (408, 429, 503)
        unknown = status >= 500 and not turned_away
        return ToolError(message, retryable=turned_away, retry_after=retry_after(error), unknown=unknown)
    kinds = {cls.__name__ for one in (error, error.__cause__) for cls in type(one).__mro__}
    never_sent = bool(kinds & _NEVER_SENT)
    return ToolError(message, retryable=never_sent, unknown=not never_sent and bool(kinds & _NO_ANSWER))


def retry_after(error: BaseException) -> float:
    """The seconds that an HTTP error's Retry-After header asks for."""
    headers = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None) or {}
    value = str(headers.get("retry-after") or 0)
    try:
        return (
            float(value) if value[0].isdigit() else email.utils.parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return 0


def backoff(first: float, failures: int) -> float:
    return float(min(first * 2 ** (failures - 1), MAX_PAUSE_SECONDS) * random.uniform(0.5, 1))


def gateway_lost() -> CallOutcome:
    return CallOutcome(failure=CallFailure(message="the tool gateway went away during the call", unknown=True))


def timed_out(seconds: float) -> ToolError:
    return ToolError(f"it gave no answer within {seconds:g} s", unknown=True)


def to_wire(error: ToolError, message: str) -> CallFailure:
    text = message[:_MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
    return CallFailure(
        message=text, retryable=error.retryable, retry_after_seconds=error.retry_after, unknown=error.unknown
    )


def from_wire(failure: CallFailure) -> ToolError:
    if failure.superseded:
        return NotCalled(failure.message)
    return ToolError(
        failure.message, retryable=failure.retryable, retry_after=failure.retry_after_seconds, unknown=failure.unknown
    )


def denied(tool: str, reason: str) -> str:
    return f"Error: {tool} was not run: {reason}. Do not call it again; go on without it, or tell the user."


def no_such_tool(name: str, names: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(name[:100], names, _LISTED_TOOLS, cutoff=0)
    more = f", and {len(names) - len(nearest)} more" if len(names) > len(nearest) else ""
    return f"Error: there is no tool {name!r:.80}. The tools are: {', '.join(nearest) or 'none'}{more}."


class Tries:
    """The failures of one call, under its tool's policy."""

    def __init__(self, tool: str, policy: ToolPolicy, *, is_write: bool) -> None:
        self.count = 0
        self._tool = tool
        self._policy = policy
        self._is_write = is_write

    def pause_after(self, error: ToolError) -> float | None:
        """How long to wait before another try, if there is to be one."""
        self.count += not isinstance(error, NotCalled)
        if self.count > self._policy.retries or not self._is_transient(error):
            return None
        pause = max(backoff(self._policy.backoff, self.count), error.retry_after)
        return pause if pause <= MAX_PAUSE_SECONDS else None

    def may_fall_back(self, error: ToolError) -> bool:
        """Not for an answer such as "no such order", nor for a write that may have happened."""
        return isinstance(error, NotCalled) or self._is_transient(error)

    def explain(self, error: ToolError) -> str:
        cause = str(error)[:_MAX_MESSAGE_CHARACTERS].rstrip(".")
        if error.unknown and self._is_write:
            return f"{UNKNOWN} The cause: {cause}."
        tried = {0: "It was not called", 1: "It was tried once"}.get(self.count, f"It was tried {self.count} times")
        if self.may_fall_back(error):
            advice = "Do not repeat it now: use another tool, or tell the user that it is unavailable"
        else:
            advice = "The same call would fail again: change the arguments, use another tool, or tell the user"
        return f"Error: {self._tool} failed: {cause}. {tried}. {advice}."

    def _is_transient(self, error: ToolError) -> bool:
        return not self._is_write if error.unknown else error.retryable
