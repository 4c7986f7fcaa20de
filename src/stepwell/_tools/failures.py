"""Which failures are worth another try, and what a model is told about the rest."""

import difflib
import email.utils
import re
import time
from collections.abc import Collection, Iterator, Sequence
from http import HTTPStatus

import grpc

from stepwell._concurrency.backoff import backoff
from stepwell._config.tools import ToolPolicy
from stepwell._tools import advice
from stepwell._tools.interface import ToolError
from stepwell.v1.journal_pb2 import CallFailure, CallOutcome

UNKNOWN = f"Outcome unknown: this call was cut off, and may or may not have taken effect. {advice.CHECK_FIRST}"
MAX_PAUSE_SECONDS = 60.0

_MAX_MESSAGE_CHARACTERS = 2000
_LISTED_TOOLS = 30
_RETRYABLE_STATUSES = (408, 429, 503)
# By their classes' names, since HTTP clients, database drivers and the SDKs built on them share no base class.
_NEVER_SENT = re.compile(
    r"ConnectionRefused|gaierror|Connect(Error|Timeout)|PoolTimeout|ClientConnectorError|ConnectionTimeout"
    r"|NewConnectionError|EndpointConnectionError|SSLCertVerification|UnsupportedProtocol|LocalProtocolError"
)
_SENT = re.compile(
    r"(Read|Write)(Error|Timeout)|RemoteProtocolError|Disconnected|IncompleteRead|ChunkedEncoding|PayloadError"
)
_NO_ANSWER = re.compile(
    r"Timeout|TimedOut|DeadlineExceeded|Connection(Error|Lost|Closed|Failure|DoesNotExist)|TransportError|SSLError"
    r"|urllib3.*ProtocolError|(psycopg|mysql|MySQL).*OperationalError"
)
_TIMEOUT = re.compile("Timeout")
_GAVE_UP = re.compile(r"too many (\d{3}) error responses")
"""Matches urllib3's message once its own retries are spent, which is the only place where it keeps the status."""
_UNANSWERED_RPC = {"DEADLINE_EXCEEDED", "UNAVAILABLE", "CANCELLED", "INTERNAL", "UNKNOWN"}


class NotCalled(ToolError):
    """Reports that the gateway gave the call no permit, or has seen it go to its fallback before."""


def classify(error: BaseException, unrelated: Collection[BaseException | None] = ()) -> ToolError:
    """Work out from an error, and all that it wraps, whether its call can be retried or may have taken effect.

    The `unrelated` exceptions are not of this call.
    """
    if isinstance(error, ToolError) and (error.retryable or error.unknown):
        return error
    chain = list(_chain(error, {id(one) for one in unrelated}))
    never_sent = [one for one in chain if _is(one, _NEVER_SENT)]
    answered = {status: one for one in reversed(chain) if (status := _status(one))}
    unknown = (
        any(_is(one, _SENT) for one in chain)
        or (408 not in answered and any(_is(one, _NO_ANSWER) and not _is_part_of(one, never_sent) for one in chain))
        or any(status >= 500 and status not in _RETRYABLE_STATUSES for status in answered)
        or any(map(_is_unanswered, chain))
    )
    if isinstance(error, ToolError):
        return ToolError(str(error), unknown=True) if unknown else error
    retryable = not unknown and (bool(never_sent) or any(status in _RETRYABLE_STATUSES for status in answered))
    pause = max(map(retry_after, answered.values()), default=0)
    return ToolError(f"{type(error).__name__}: {error}", retryable=retryable, retry_after=pause, unknown=unknown)


def _chain(error: BaseException, seen: set[int]) -> Iterator[BaseException]:
    """Yield an error and all that it wraps.

    `raise ... from None` hides a cause from a traceback, and does not undo it.
    """
    pending: list[BaseException | None] = [error]
    for one in pending:
        if one is not None and id(one) not in seen:
            seen.add(id(one))
            yield one
            pending += [
                one.__cause__,
                one.__context__,
                *(one.exceptions if isinstance(one, BaseExceptionGroup) else ()),
            ]


def _is(error: BaseException, names: re.Pattern[str]) -> bool:
    return any(names.search(f"{cls.__module__}.{cls.__name__}") for cls in type(error).__mro__)


def _is_part_of(error: BaseException, never_sent: list[BaseException]) -> bool:
    """Say whether an error only reports one of these failures to connect, and is no other failure from before or after
    it.
    """

    def causes(one: BaseException | None) -> list[int]:
        ids: list[int] = []
        while one is not None and id(one) not in ids:
            ids.append(id(one))
            one = one.__cause__
        return ids

    # Some clients wrap an error, or raise it again, without naming its cause.
    is_wrapper = type(error).__module__ != "builtins" and not _is(error, _TIMEOUT)
    wrapped = [id(one) for one in _chain(error, set())] if is_wrapper else causes(error)
    return any(
        id(one) in wrapped or id(error) in causes(one) or (_is(one, _TIMEOUT) and one.__context__ is error)
        for one in never_sent
    )


def _status(error: BaseException) -> int | None:
    """Return the HTTP status, wherever the client library keeps it."""
    response = getattr(error, "response", None)
    gave_up = type(error).__module__.startswith("urllib3") and _GAVE_UP.search(str(error))
    found = (
        int(gave_up[1]) if gave_up else None,
        *(getattr(error, name, None) for name in ("status_code", "status", "http_status")),
        getattr(response, "status_code", None),
        response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None,
        code if isinstance(code := getattr(error, "code", None), HTTPStatus) else None,
    )
    return next((one for one in found if isinstance(one, int) and 100 <= one < 600), None)


def _is_unanswered(error: BaseException) -> bool:
    if isinstance(error, grpc.RpcError) and hasattr(error, "code"):
        return error.code().name in _UNANSWERED_RPC
    return isinstance(error, ToolError) and error.unknown


def retry_after(error: BaseException) -> float:
    """Return the seconds that an HTTP error's Retry-After header asks for."""
    headers = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None) or {}
    return parse_retry_after(str(headers.get("retry-after") or ""))


def parse_retry_after(value: str) -> float:
    """Return the seconds that a Retry-After header asks for, as a number or as a date, or 0 if it is neither."""
    if re.fullmatch(r"\d{1,9}(\.\d+)?", value):
        return float(value)
    try:
        return max(email.utils.parsedate_to_datetime(value).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return 0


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
    return f"Error: {tool} was not run: {reason}. {advice.GO_ON_WITHOUT}"


def no_such_tool(name: str, names: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(name[:100], names, _LISTED_TOOLS, cutoff=0)
    more = f", and {len(names) - len(nearest)} more" if len(names) > len(nearest) else ""
    return f"Error: there is no tool {name!r:.80}. The tools are: {', '.join(nearest) or 'none'}{more}."


class RetryState:
    """Counts the failures of one tool call, and decides from the tool's policy whether to retry it or fall back."""

    def __init__(self, tool: str, policy: ToolPolicy, *, is_write: bool) -> None:
        self.count = 0
        self._tool = tool
        self._policy = policy
        self._is_write = is_write

    def pause_after(self, error: ToolError) -> float | None:
        """Return how long to wait before another try, if there is to be one."""
        self.count += not isinstance(error, NotCalled)
        if self.count > self._policy.retries or not self._is_transient(error):
            return None
        pause = max(backoff(self.count, first=self._policy.backoff, longest=MAX_PAUSE_SECONDS), error.retry_after)
        return pause if pause <= MAX_PAUSE_SECONDS else None

    def may_fall_back(self, error: ToolError) -> bool:
        """Say whether a fallback may answer.

        It may not after an answer such as "no such order", or a write that may have happened.
        """
        return isinstance(error, NotCalled) or self._is_transient(error)

    def explain(self, error: ToolError) -> str:
        """Return what the model is told about the failure."""
        cause = str(error)[:_MAX_MESSAGE_CHARACTERS].rstrip(".")
        if error.unknown and self._is_write:
            return f"{UNKNOWN} The cause: {cause}."
        tried = {0: "It was not called", 1: "It was tried once"}.get(self.count, f"It was tried {self.count} times")
        next_step = advice.NOT_NOW if self.may_fall_back(error) else advice.CHANGE_IT
        return f"Error: {self._tool} failed: {cause}. {tried}. {next_step}"

    def _is_transient(self, error: ToolError) -> bool:
        return not self._is_write if error.unknown else error.retryable
