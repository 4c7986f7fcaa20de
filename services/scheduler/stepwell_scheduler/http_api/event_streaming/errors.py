"""Stepwell's errors in the protocol's form."""

from typing import Any

from starlette.responses import Response

from stepwell import errors
from stepwell.errors import InvalidArgument, StepwellError
from stepwell_scheduler.http_api.raw_body import RawBody
from stepwell_scheduler.http_api.request import refusal, reply

_CODES: dict[type[StepwellError], str] = {
    errors.InvalidArgument: "invalid_argument",
    errors.UnknownAgent: "invalid_argument",
    errors.AssistantNotFound: "invalid_argument",
    errors.Unauthenticated: "permission_denied",
    errors.PermissionDenied: "permission_denied",
    errors.SessionNotFound: "no_such_run",
    errors.RunNotFound: "no_such_run",
    errors.CheckpointNotFound: "no_such_checkpoint",
}


class CommandFailed(Exception):
    """A command cannot be carried out, for a reason that only the protocol has a code for."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Body(RawBody):
    """The body of either route."""

    @classmethod
    def refusal(cls, error: StepwellError) -> Response:
        usual = refusal(error)
        headers = {name: value for name, value in usual.headers.items() if name != "content-length"}
        return reply(describe(error), 400 if usual.status_code == 422 else usual.status_code, headers)

    async def fields(self) -> dict[str, Any]:
        if not isinstance(body := await self.parsed(), dict):
            raise InvalidArgument("the body must be a JSON object")
        return body


def describe(error: StepwellError | CommandFailed, command_id: int | None = None) -> dict[str, Any]:
    """Give the protocol's error. `code` is Stepwell's own reason, as on the other routes."""
    described = {"type": "error", "id": command_id, "message": str(error)}
    if isinstance(error, CommandFailed):
        return described | {"error": error.code}
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), "unknown_error")
    return described | {"error": code, "code": error.reason}


def answer(error: StepwellError | CommandFailed, command_id: int) -> Response:
    """Report a command's failure in a response of 200, unless it is about the caller, the thread or the server.

    Clients and proxies act on those statuses, by signing in or by trying again.
    """
    if isinstance(error, CommandFailed | errors.UnknownAgent | errors.AssistantNotFound | errors.CheckpointNotFound):
        return reply(describe(error, command_id))
    is_about_command = not error.http_status and refusal(error).status_code in (409, 422)
    return reply(describe(error, command_id)) if is_about_command else Body.refusal(error)
