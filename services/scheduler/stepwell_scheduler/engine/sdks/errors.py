"""A provider's failure as the chain sees it, and the removal of credentials from it."""

import re
from types import SimpleNamespace
from typing import Any

from stepwell_scheduler.calls.model_errors import is_transient
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, loads

_SECRET_NAME = re.compile("auth|key|token|secret|cookie|sig|password|credential|^code$", re.IGNORECASE)
_SHORTEST_SECRET = 8
_MAX_CHARACTERS = 16_000
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")


class ProviderError(Exception):
    """The provider has answered with an error, in place of its reply or inside its stream."""

    def __init__(self, response: Any, text: str) -> None:
        self.text = text[:_MAX_CHARACTERS]
        super().__init__(f"status {response.status_code}: {self.text}")
        self.status_code: int = response.status_code
        self.body = _error_in(self.text)
        headers = {name: response.headers[name] for name in _RETRY_HEADERS if name in response.headers}
        self.response = SimpleNamespace(headers=headers)


class ProviderUnreachable(Exception):
    """The request has failed with no answer, or its reply has broken off."""

    def __init__(self, error: Exception) -> None:
        super().__init__(f"{type(error).__name__}: {error}")
        self.is_retryable = is_transient(error)


class ProviderTimeout(ProviderUnreachable):
    """The provider has not answered in time, and may still charge for its reply."""


class Credentials:
    """A request's credentials, which a server or an HTTP library may quote in an error.

    The graph must not get them either, since an error that it lets through is stored with its run.
    """

    def __init__(self, request: Any) -> None:
        fields = (*request.headers.items(), *request.url.params.items(), ("password", request.url.password))
        words = {word for name, value in fields if _SECRET_NAME.search(name) for word in value.split()}
        self._words = sorted((word for word in words if len(word) >= _SHORTEST_SECRET), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for word in self._words:
            text = text.replace(word, "[redacted]")
        return text

    def remove_from(self, error: BaseException) -> None:
        """Edit an error in place, and those that its traceback would show."""
        errors = [error]
        for one in errors:
            one.args = tuple(self.redact(given) if isinstance(given, str) else given for given in one.args)
            linked = (one.__cause__, one.__context__, *one.args)
            errors += [other for other in linked if isinstance(other, BaseException) and other not in errors]


def _error_in(text: str) -> dict[str, Any]:
    try:
        body = loads(text)
        return dict(body.get("response", body).get("error") or body)
    except MISSHAPEN:
        return {}
