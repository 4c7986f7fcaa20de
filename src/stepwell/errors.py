"""The errors that Stepwell raises, in its services and in the SDK alike.

Over gRPC, an error is its `code` with a `google.rpc.ErrorInfo` that holds its `reason`. Match on the class or the
reason, which are stable. The message is for people.
"""

from typing import ClassVar

from grpc import StatusCode

__all__ = [
    "AssistantExists",
    "AssistantNotFound",
    "BudgetExceeded",
    "CallNotFound",
    "CallNotOpen",
    "CheckpointNotFound",
    "ChildLimitReached",
    "ConfigError",
    "CostBreakerOpen",
    "CronLimitReached",
    "CronNotFound",
    "DataLost",
    "EmbeddingFailed",
    "IncompatibleAgent",
    "InputTooLarge",
    "InvalidArgument",
    "KeyNotFound",
    "LeaseLost",
    "NotReplayable",
    "PermissionDenied",
    "QueueFull",
    "RateLimited",
    "RequestIdReused",
    "RunNotFound",
    "SessionBusy",
    "SessionChanged",
    "SessionExists",
    "SessionNotFound",
    "StepwellError",
    "TooManyAssistants",
    "Unauthenticated",
    "Unavailable",
    "UnknownAgent",
    "WebhookNotFound",
    "WritesNotAcknowledged",
    "WrongRunState",
]


class StepwellError(Exception):
    """All Stepwell's errors derive from this one. Raised as itself, it means a fault in Stepwell.

    Attributes:
        reason: The error's stable name, such as "RUN_NOT_FOUND".
        code: The gRPC status with which it is sent.
    """

    reason: ClassVar[str] = "INTERNAL"
    code: ClassVar[StatusCode] = StatusCode.INTERNAL
    # The project's own sign-in may choose these for its refusal.
    http_status: int | None = None
    http_headers: dict[str, str] | None = None


class ConfigError(StepwellError):
    """A process cannot start: a setting, a graph, a port or Redis is wrong."""

    reason, code = "CONFIG_ERROR", StatusCode.FAILED_PRECONDITION


class Unavailable(StepwellError):
    """A service or Redis did not answer. The call may or may not have taken effect."""

    reason, code = "UNAVAILABLE", StatusCode.UNAVAILABLE


class Unauthenticated(StepwellError):
    """The call has no credential, or one that is unknown, revoked or expired."""

    reason, code = "UNAUTHENTICATED", StatusCode.UNAUTHENTICATED


class PermissionDenied(StepwellError):
    """The caller may not make this call."""

    reason, code = "PERMISSION_DENIED", StatusCode.PERMISSION_DENIED


class InvalidArgument(StepwellError):
    """A field of the request is malformed."""

    reason, code = "INVALID_ARGUMENT", StatusCode.INVALID_ARGUMENT


class InputTooLarge(InvalidArgument):
    """A value is past the limit of size or nesting."""

    reason = "INPUT_TOO_LARGE"


class UnknownAgent(StepwellError):
    """No scheduler serves an agent of this name."""

    reason, code = "UNKNOWN_AGENT", StatusCode.NOT_FOUND


class AssistantNotFound(StepwellError):
    """The tenant has no assistant with this id, or the assistant has no such version."""

    reason, code = "ASSISTANT_NOT_FOUND", StatusCode.NOT_FOUND


class AssistantExists(StepwellError):
    """The id for a new assistant is taken."""

    reason, code = "ASSISTANT_EXISTS", StatusCode.ALREADY_EXISTS


class TooManyAssistants(StepwellError):
    """The user, or the tenant, has as many assistants as it may."""

    reason, code = "TOO_MANY_ASSISTANTS", StatusCode.FAILED_PRECONDITION


class RunNotFound(StepwellError):
    """The tenant has no run with this id."""

    reason, code = "RUN_NOT_FOUND", StatusCode.NOT_FOUND


class SessionNotFound(StepwellError):
    """The tenant has no session with this id."""

    reason, code = "SESSION_NOT_FOUND", StatusCode.NOT_FOUND


class CheckpointNotFound(StepwellError):
    """The session has no checkpoint with this id."""

    reason, code = "CHECKPOINT_NOT_FOUND", StatusCode.NOT_FOUND


class CallNotFound(StepwellError):
    """The run has no tool call with this id."""

    reason, code = "CALL_NOT_FOUND", StatusCode.NOT_FOUND


class KeyNotFound(StepwellError):
    """The tenant has no API key with this id."""

    reason, code = "KEY_NOT_FOUND", StatusCode.NOT_FOUND


class WebhookNotFound(StepwellError):
    """The tenant has no undelivered webhook with this id."""

    reason, code = "WEBHOOK_NOT_FOUND", StatusCode.NOT_FOUND


class CronNotFound(StepwellError):
    """The tenant has no cron with this id."""

    reason, code = "CRON_NOT_FOUND", StatusCode.NOT_FOUND


class CronLimitReached(StepwellError):
    """The user or the tenant has as many crons as it may."""

    reason, code = "CRON_LIMIT_REACHED", StatusCode.FAILED_PRECONDITION


class RequestIdReused(StepwellError):
    """The request id already names a different request."""

    reason, code = "REQUEST_ID_REUSED", StatusCode.ALREADY_EXISTS


class SessionExists(StepwellError):
    """The id for a new session is taken."""

    reason, code = "SESSION_EXISTS", StatusCode.ALREADY_EXISTS


class SessionBusy(StepwellError):
    """The session has an active run, or is being deleted."""

    reason, code = "SESSION_BUSY", StatusCode.FAILED_PRECONDITION


class SessionChanged(StepwellError):
    """The session's latest checkpoint is no longer the one that an edit or a rollback named."""

    reason, code = "SESSION_CHANGED", StatusCode.FAILED_PRECONDITION


class WrongRunState(StepwellError):
    """The run is not in the state that the call needs."""

    reason, code = "WRONG_RUN_STATE", StatusCode.FAILED_PRECONDITION


class CallNotOpen(StepwellError):
    """The tool call's outcome is already known, or its approval is already decided."""

    reason, code = "CALL_NOT_OPEN", StatusCode.FAILED_PRECONDITION


class IncompatibleAgent(StepwellError):
    """Today's version of the agent cannot continue from what an earlier one stored."""

    reason, code = "INCOMPATIBLE_AGENT", StatusCode.FAILED_PRECONDITION


class WritesNotAcknowledged(StepwellError):
    """An edit, rollback or fork would make the graph forget write calls that it has made."""

    reason, code = "WRITES_NOT_ACKNOWLEDGED", StatusCode.FAILED_PRECONDITION


class ChildLimitReached(StepwellError):
    """A run has started as many children as it may, or is too deep to start any."""

    reason, code = "CHILD_LIMIT_REACHED", StatusCode.FAILED_PRECONDITION


class NotReplayable(StepwellError):
    """Part of what a replay needs was never recorded, or is no longer kept."""

    reason, code = "NOT_REPLAYABLE", StatusCode.FAILED_PRECONDITION


class DataLost(StepwellError):
    """Redis has lost part of a session, or is set up so that it would."""

    reason, code = "DATA_LOST", StatusCode.DATA_LOSS


class LeaseLost(StepwellError):
    """Another writer has taken the session over."""

    reason, code = "LEASE_LOST", StatusCode.ABORTED


class EmbeddingFailed(StepwellError):
    """The model of `store.index` raised an error, or did not answer. Nothing was stored."""

    reason, code = "EMBEDDING_FAILED", StatusCode.UNAVAILABLE


class BudgetExceeded(StepwellError):
    """The user's or the tenant's budget has no room for the embedding call that a put or a search needs."""

    reason, code = "BUDGET_EXCEEDED", StatusCode.RESOURCE_EXHAUSTED


class CostBreakerOpen(StepwellError):
    """The user or the agent has spent abnormally fast. New runs are refused until a cool-down ends, or a reset."""

    reason, code = "COST_BREAKER_OPEN", StatusCode.RESOURCE_EXHAUSTED


class QueueFull(StepwellError):
    """The tenant has as many queued runs as it may. Submit again after `retry_after` seconds."""

    reason, code = "QUEUE_FULL", StatusCode.RESOURCE_EXHAUSTED
    retry_after: float = 1.0


class RateLimited(StepwellError):
    """The tenant makes calls faster than it may. This one had no effect; make it again after `retry_after` seconds."""

    reason, code = "RATE_LIMITED", StatusCode.RESOURCE_EXHAUSTED
    retry_after: float = 1.0
