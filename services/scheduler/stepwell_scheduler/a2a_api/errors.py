"""Any failure as A2A's two transports report it."""

from typing import Any

import grpc
import structlog
from a2a.utils import errors as a2a
from google.protobuf.json_format import MessageToDict
from google.rpc.error_details_pb2 import ErrorInfo

from stepwell import errors
from stepwell._wire.status import DOMAIN, Status, make_status, to_status

log = structlog.get_logger()

_KINDS: dict[grpc.StatusCode, type[a2a.A2AError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: a2a.InvalidParamsError,
    grpc.StatusCode.NOT_FOUND: a2a.InvalidParamsError,
    grpc.StatusCode.FAILED_PRECONDITION: a2a.UnsupportedOperationError,
}
# gRPC and section 5.4 of A2A 1.0 have this code for them, and the SDK another. Clients go by the reason.
_UNIMPLEMENTED = (
    a2a.MethodNotFoundError,
    a2a.PushNotificationNotSupportedError,
    a2a.UnsupportedOperationError,
    a2a.VersionNotSupportedError,
)


def translate(error: Exception) -> a2a.A2AError | errors.StepwellError:
    """A2A has no error of its own for a credential, a limit or an outage, which the transport's status reports."""
    if isinstance(error, a2a.A2AError):
        if faults := (error.data or {}).get("errors"):
            return type(error)("; ".join(f"{one['field']}: {one['message']}" for one in faults[:10]))
        return error
    if not isinstance(error, errors.StepwellError):
        log.error("an A2A call failed", exc_info=error)
        return errors.StepwellError(f"the call failed with {type(error).__name__}; see the log")
    kind = a2a.TaskNotFoundError if isinstance(error, errors.RunNotFound) else _KINDS.get(error.code)
    if kind is None or error.http_status or isinstance(error, errors.InputTooLarge):
        return error
    return kind(str(error), {DOMAIN: error.reason})


def as_json(error: a2a.A2AError) -> dict[str, Any]:
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", **MessageToDict(_info(error))}
    return {"code": a2a.JSON_RPC_ERROR_CODE_MAP[type(error)], "message": error.message, "data": [info]}


def as_status(error: a2a.A2AError | errors.StepwellError) -> Status:
    if isinstance(error, errors.StepwellError):
        return to_status(error)
    name = "UNIMPLEMENTED" if isinstance(error, _UNIMPLEMENTED) else a2a.A2A_ERROR_MAPPING[type(error)].grpc_status
    return make_status(grpc.StatusCode[name], error.message, _info(error))


def _info(error: a2a.A2AError) -> ErrorInfo:
    return ErrorInfo(reason=a2a.A2A_ERROR_REASONS[type(error)], domain="a2a-protocol.org", metadata=error.data)
