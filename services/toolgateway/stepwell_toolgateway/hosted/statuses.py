"""What an HTTP status says of a call's effect."""

import contextlib
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from stepwell._tools.interface import ToolError

_RETRYABLE_STATUSES = (408, 425, 429, 503)
_NOT_IMPLEMENTED = 501


def status_error(status: int, retry_after: str | None, detail: str) -> ToolError:
    message = f"the server answered HTTP {status}" + (f": {detail.strip()}" if detail.strip() else "")
    if status in _RETRYABLE_STATUSES:
        return ToolError(message, retryable=True, retry_after=_seconds(retry_after or ""))
    # A server, or a proxy before it, can fail after the work is done.
    return ToolError(message, unknown=status >= 500 and status != _NOT_IMPLEMENTED)


def _seconds(retry_after: str) -> float:
    if re.fullmatch(r"\d{1,9}(\.\d+)?", retry_after):
        return float(retry_after)
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return max((parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds(), 0)
    return 0
