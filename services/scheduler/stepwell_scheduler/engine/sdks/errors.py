"""A provider's failure as the chain sees it."""

from types import SimpleNamespace
from typing import Any

from stepwell_scheduler.calls.model_errors import is_transient
from stepwell_scheduler.engine.sdks.formats.format import MISSHAPEN, loads

SHOULD_RETRY = "x-should-retry"

_MAX_CHARACTERS = 16_000
_RETRY_HEADERS = ("retry-after", "retry-after-ms", SHOULD_RETRY)


class ProviderError(Exception):
    """The provider has answered with an error, in place of its reply or inside its stream."""

    def __init__(self, response: Any, text: str) -> None:
        self.text = text[:_MAX_CHARACTERS]
        super().__init__(f"status {response.status_code}: {self.text}")
        self.status_code: int = response.status_code
        self.body = _error_in(self.text)
        self.headers = {name: response.headers[name] for name in _RETRY_HEADERS if name in response.headers}

    @property
    def response(self) -> SimpleNamespace:
        """Policies read an error's headers here, where the SDKs keep them."""
        return SimpleNamespace(headers=self.headers)


class ProviderUnreachable(Exception):
    """The request has failed with no answer, or its reply has broken off."""

    def __init__(self, error: Exception) -> None:
        super().__init__(f"{type(error).__name__}: {error}")
        self.is_retryable = is_transient(error)


class ProviderTimeout(ProviderUnreachable):
    """The provider has not answered in time, and may still charge for its reply."""


def _error_in(text: str) -> dict[str, Any]:
    try:
        body = loads(text)
        return dict(body.get("response", body).get("error") or body)
    except MISSHAPEN:
        return {}
