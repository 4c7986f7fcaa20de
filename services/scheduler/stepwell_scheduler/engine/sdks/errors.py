"""A provider's failure as the chain sees it. The SDK gets the original, and a trace gets only this."""

import re
from typing import Any

from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, loads

_SECRET_NAME = re.compile("auth|key|token|secret|cookie|sig|password|credential", re.IGNORECASE)
_SHORTEST_SECRET = 6
_MAX_CHARACTERS = 16_000
_STATUS_OF_KIND = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "server_error": 500,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
    "server_is_overloaded": 503,
}
"""For an error inside a stream, whose own status is 200."""


class ProviderError(Exception):
    """The provider has answered with an error, in place of its reply or inside its stream."""

    def __init__(self, request: Any, status: int, text: str, retry_after: str = "") -> None:
        self.text = without_secrets(text, request)[:_MAX_CHARACTERS]
        super().__init__(f"status {status}: {self.text}")
        self.http_status = status
        self.body = _error_in(self.text)
        self.code = self.body.get("code")
        self.headers = {"retry-after": retry_after}
        if status < 300:
            kind = _STATUS_OF_KIND.get(str(self.code)) or _STATUS_OF_KIND.get(str(self.body.get("type")), 400)
            status = self.code if isinstance(self.code, int) else kind
        self.status_code = status


class ProviderUnreachable(Exception):
    """The request has failed with no answer, or its reply has broken off."""

    def __init__(self, request: Any, error: Exception, *, is_retryable: bool) -> None:
        super().__init__(without_secrets(f"{type(error).__name__}: {error}", request))
        self.is_retryable = is_retryable


class ProviderTimeout(ProviderUnreachable):
    """The provider has not answered in time, and may still charge for its reply."""


def without_secrets(text: str, request: Any) -> str:
    """Take out the request's credentials, which a server or an HTTP library may quote in an error."""
    url = request.url
    named = (value for name, value in (*request.headers.items(), *url.params.items()) if _SECRET_NAME.search(name))
    words = {word for value in (*named, url.password, url.query.decode()) for word in value.split()}
    for word in sorted(words - {"Bearer"}, key=len, reverse=True):
        if len(word) >= _SHORTEST_SECRET:
            text = text.replace(word, "[redacted]")
    return text


def _error_in(text: str) -> dict[str, Any]:
    try:
        body = loads(text)
        return dict(body.get("response", body).get("error") or body)
    except MISSHAPEN:
        return {}
