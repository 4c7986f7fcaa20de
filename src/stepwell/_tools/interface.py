"""The types that pass between a tool and Stepwell. `stepwell.tools` exports them."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Tells a tool who is calling it. Stepwell passes one to any parameter of this type.

    Attributes:
        agent: The calling agent. Like `session` and `run_id`, it is empty for a call from outside a run.
        idempotency_key: The same for every try of one call. Pass it to the system that the tool changes.
        secrets: The credentials that the caller gave with its run or its call.
    """

    tenant: str
    user: str
    agent: str
    session: str
    run_id: str
    idempotency_key: str
    secrets: Mapping[str, str] = field(repr=False)


class ToolError(Exception):
    """Reports a tool's failure, with a message that the model may read. A graph's own tool can raise it too.

    Args:
        retryable: Another try may work, and this one took no effect. It counts towards the tool's breaker.
        retry_after: The least number of seconds before that try.
        unknown: The call may have taken effect. A `write` then has an unknown outcome; any other tool is retryable.
    """

    # Tracebacks and the journal name an exception by its module, so it keeps the public one.
    __module__ = "stepwell.tools"

    def __init__(self, message: str, *, retryable: bool = False, retry_after: float = 0, unknown: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.unknown = unknown
