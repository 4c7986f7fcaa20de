"""Converts errors to and from their form on the wire."""

import re
from datetime import timedelta
from typing import NamedTuple

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from stepwell import errors

DOMAIN = "stepwell"
_DETAILS_KEY = "grpc-status-details-bin"
_BY_REASON = {cls.reason: cls for cls in (getattr(errors, name) for name in errors.__all__)}
_WORTH_WAITING = errors.QueueFull, errors.RateLimited
# The message travels twice in the trailers, once percent-encoded, and gRPC drops trailers of more than 8 KB.
_MAX_MESSAGE_BYTES = 1500
# gRPC gives a failed handshake no code of its own.
_TLS_FAILURE = re.compile("ssl|tls handshake|certificate|verification", re.IGNORECASE)


class Status(NamedTuple):
    """Holds the arguments with which a servicer aborts a call."""

    code: grpc.StatusCode
    details: str
    trailing_metadata: tuple[tuple[str, bytes], ...]


def from_reason(reason: str, message: str) -> errors.StepwellError:
    error: errors.StepwellError = _BY_REASON.get(reason, errors.StepwellError)(message)
    return error


def to_status(error: errors.StepwellError) -> Status:
    details = [error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN)]
    if isinstance(error, _WORTH_WAITING):
        details.append(error_details_pb2.RetryInfo(retry_delay=timedelta(seconds=error.retry_after)))
    return make_status(error.code, str(error), *details)


def make_status(code: grpc.StatusCode, message: str, *details: Message) -> Status:
    message = message.encode(errors="replace")[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    status = status_pb2.Status(code=code.value[0], message=message)
    for detail in details:
        status.details.add().Pack(detail)
    return Status(code, message, ((_DETAILS_KEY, status.SerializeToString()),))


def from_rpc_error(error: grpc.RpcError, peer: str) -> errors.StepwellError | TimeoutError:
    """Return the error that a failed call stands for. `peer` names who was called, for when nobody answered."""
    code, message = error.code(), error.details() or ""
    for key, value in error.trailing_metadata() or ():  # type: ignore[misc]
        if key == _DETAILS_KEY:  # type: ignore[has-type]
            details = status_pb2.Status.FromString(value).details  # type: ignore[has-type]
            info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
            if any(detail.Unpack(info) for detail in details):
                found = from_reason(info.reason, message)
                if isinstance(found, _WORTH_WAITING) and any(detail.Unpack(retry) for detail in details):
                    found.retry_after = retry.retry_delay.ToTimedelta().total_seconds()
                return found
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return TimeoutError(f"{peer} did not answer in time")
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        tls = ": the TLS handshake failed; check that both sides use TLS, and trust each other's certificates"
        return errors.Unavailable(f"cannot reach {peer}{tls if _TLS_FAILURE.search(message) else ''}")
    if code is grpc.StatusCode.UNIMPLEMENTED:
        message += "; it runs an earlier release of Stepwell that lacks this feature, or it is another service"
    return errors.StepwellError(f"{peer} answered {code.name}: {message}")
