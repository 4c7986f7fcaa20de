"""Reads a provider's error, whichever SDK raised it, and whether it came as an HTTP status or inside a reply."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError

from stepwell._tools import failures

_STATUS_OF_CODE = {
    # Anthropic's.
    "invalid_request_error": 400,
    "conflict_error": 409,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
    # OpenAI's and Azure's.
    "context_length_exceeded": 400,
    "invalid_encrypted_content": 400,
    "previous_response_not_found": 400,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "no_capacity": 429,
    "slow_down": 429,
    "server_error": 500,
    "server_is_overloaded": 503,
    "service_unavailable_error": 503,
    "vector_store_timeout": 504,
}
_POLICY_CODES = frozenset({"content_filter", "content_policy_violation", "invalid_prompt", "bio_policy"})
_CODE_IN_TEXT = re.compile(r"""(?:ResponseError\(code=|\{'code': )'(\w+)'|(\w+): """)
"""LangChain turns a failure in a stream of the Responses API into a ValueError that has its code only as text."""
_TOO_LARGE = re.compile(
    r"context[ _](length|limit|size|window)|(prompt|input) is too long|maximum number of tokens allowed"
    r"|too many images|maximum of \d+ PDF pages",
    re.IGNORECASE,
)
"""Only OpenAI has a code for this. LangChain knows some of the others' words, and a provider's own SDK none."""
_LOST_CONNECTION = frozenset(
    {"TimeoutError", "ConnectionError", "TransportError", "ClientConnectionError", "ClientPayloadError"}
)
"""By name, since httpx, httpx2 and aiohttp each have their own."""


def is_transient(error: BaseException) -> bool:
    """Say whether the same request may succeed later, or with another model."""
    # OpenAI reports an empty account as a rate limit.
    if "insufficient_quota" in _codes(error):
        return False
    verdict, status = getattr(error, "is_retryable", None), _status(error)
    if status or isinstance(verdict, bool):
        return verdict is True or status in (408, 409, 429) or (status or 0) >= 500
    return any(kind.__name__ in _LOST_CONNECTION for one in _with_cause(error) for kind in type(one).__mro__)


def is_overflow(error: BaseException) -> bool:
    """Say whether the request was too large for the model."""
    if is_transient(error):
        return False
    status = _status(error)
    if isinstance(error, ContextOverflowError) or status == 413 or "context_length_exceeded" in _codes(error):
        return True
    return status in (400, 422) and bool(_TOO_LARGE.search(str(error)))


def is_invalid_request(error: BaseException) -> bool:
    """Say whether the provider has refused the request's form, and not its size or its subject."""
    return _status(error) in (400, 404, 422) and not is_overflow(error) and _POLICY_CODES.isdisjoint(_codes(error))


def came_in_reply(error: BaseException) -> bool:
    """Say whether the provider had accepted the request, after which no SDK tries again."""
    return isinstance(error, IncompleteStreamError) or (not _http_status(error) and bool(_status(error)))


def forbids_retry(error: BaseException) -> bool:
    """The OpenAI and Anthropic SDKs obey this header, and Stepwell retries in their place."""
    return _header(error, "x-should-retry") == "false"


def retry_after(error: BaseException) -> float:
    """Give the seconds for which the provider asks to be left alone."""
    asked = [failures.parse_retry_after(_header(error, "retry-after-ms")) / 1000]
    asked += map(failures.retry_after, _with_cause(error))
    for body in _bodies(error):
        # Gemini's is in the body, as a google.rpc.RetryInfo.
        details = body["details"] if isinstance(body.get("details"), list) else ()
        delays = (str(one.get("retryDelay")) for one in details if isinstance(one, Mapping))
        asked += (failures.parse_retry_after(delay.removesuffix("s")) for delay in delays)
    return max(asked)


def _status(error: BaseException) -> int | None:
    """Give the error's HTTP status, or the one that it would have had, had it come before the reply began."""
    kin = (int(code) if re.fullmatch("[45][0-9][0-9]", code) else _STATUS_OF_CODE.get(code) for code in _codes(error))
    return _http_status(error) or next(filter(None, kin), None)


def _http_status(error: BaseException) -> int | None:
    holders = (holder for one in _with_cause(error) for holder in (one, getattr(one, "response", None)))
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return next((one for one in found if isinstance(one, int) and one >= HTTPStatus.BAD_REQUEST), None)


def _codes(error: BaseException) -> list[str]:
    """Give the provider's names for the error, the most exact first. Gemini and some gateways use a status as one."""
    codes = [body.get(key) for body in _bodies(error) for key in ("code", "type")]
    codes += (getattr(one, "code", None) for one in _with_cause(error))
    if isinstance(error, ValueError) and error.args:
        match = _CODE_IN_TEXT.match(error.args[0]) if isinstance(error.args[0], str) else None
        codes.append(match[1] or match[2] if match else getattr(error.args[0], "code", None))
    return [str(code) for code in codes if code]


def _bodies(error: BaseException) -> Iterator[Mapping[str, Any]]:
    for one in _with_cause(error):
        # LangChain raises the error of a whole reply with status 200 as a ValueError's argument.
        for body in (getattr(one, "body", None), getattr(one, "details", None), *one.args[:1]):
            if isinstance(body, Mapping):
                yield body["error"] if isinstance(body.get("error"), Mapping) else body


def _header(error: BaseException, name: str) -> str:
    for one in _with_cause(error):
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            return str(one.response.headers[name])  # type: ignore[attr-defined]
    return ""


def _with_cause(error: BaseException) -> list[BaseException]:
    """LangChain's errors wrap those of the SDKs."""
    return [error, error.__cause__] if error.__cause__ else [error]
