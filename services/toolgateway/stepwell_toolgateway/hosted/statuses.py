"""What an HTTP status says of a call's effect."""

from stepwell._tools.failures import parse_retry_after
from stepwell._tools.interface import ToolError

_RETRYABLE_STATUSES = (408, 425, 429, 503)
_NOT_IMPLEMENTED = 501


def status_error(status: int, retry_after: str | None, detail: str) -> ToolError:
    message = f"the server answered HTTP {status}" + (f": {detail.strip()}" if detail.strip() else "")
    if status in _RETRYABLE_STATUSES:
        return ToolError(message, retryable=True, retry_after=parse_retry_after(retry_after or ""))
    # A server, or a proxy before it, can fail after the work is done.
    return ToolError(message, unknown=status >= 500 and status != _NOT_IMPLEMENTED)
