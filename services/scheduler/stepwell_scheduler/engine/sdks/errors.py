"""A provider's failure as the chain sees it. The SDK gets the original, and a trace gets only this."""

import re
from types import SimpleNamespace
from typing import Any

from stepwell_scheduler.calls.model_errors import is_transient
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, loads

_SECRET_NAME = re.compile("auth|key|token|secret|cookie|sig|password|credential", re.IGNORECASE)
_SHORTEST_SECRET = 6
_MAX_CHARACTERS = 16_000
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")


class ProviderError(Exception):
    """The provider has answered with an error, in place of its reply or inside its stream."""

    def __init__(self, request: Any, response: Any, text: str) -> None:
        self.text = without_secrets(text, request)[:_MAX_CHARACTERS]
        super().__init__(f"status {response.status_code}: {self.text}")
        self.status_code: int = response.status_code
        self.body = _error_in(self.text)
        headers = {name: response.headers[name] for name in _RETRY_HEADERS if name in response.headers}
        self.response = SimpleNamespace(headers=headers)


class ProviderUnreachable(Exception):
    """The request has failed with no answer, or its reply has broken off."""

    def __init__(self, request: Any, error: Exception) -> None:
        super().__init__(without_secrets(f"{type(error).__name__}: {error}", request))
        self.is_retryable = is_transient(error)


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
