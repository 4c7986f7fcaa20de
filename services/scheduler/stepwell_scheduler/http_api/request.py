"""One HTTP request, and a JSON reply to it."""

import math
from typing import Any, TypeVar

from grpc import StatusCode
from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire import user_json
from stepwell.errors import InputTooLarge, InvalidArgument, StepwellError
from stepwell_scheduler import plain
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.options import Options, read_options
from stepwell_scheduler.http_api.headers import configurable_headers

T = TypeVar("T", bound=Options)

_STATUSES = {
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.ABORTED: 409,
    StatusCode.INVALID_ARGUMENT: 422,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
}


class HttpRequest:
    """What an authenticated request says. `client` makes the operations that it asks for."""

    def __init__(self, request: Request, path: dict[str, str], client: ClientCall) -> None:
        self.client = client
        self.method, self.headers = request.method, request.headers
        self.path = path
        self._request = request

    async def options(self, kind: type[T]) -> T:
        """Read the query's options and the body's, together."""
        given: dict[str, Any] = {}
        for name in self._request.query_params:
            values = self._request.query_params.getlist(name)
            given[name] = values if len(values) > 1 else values[0] or None
        return read_options(kind, given | await self._body(is_list="body" in kind.model_fields))

    @property
    def acknowledged(self) -> list[str]:
        """The write calls that the caller knows the graph will forget."""
        return self.headers.get("stepwell-acknowledge", "").replace(",", " ").split()

    @property
    def configurable(self) -> dict[str, Any]:
        """The headers that a run's graph gets."""
        return configurable_headers(self.headers, self.client.settings.http.configurable_headers, self.client.caller)

    async def _body(self, *, is_list: bool) -> dict[str, Any]:
        """A body that `is_list` becomes the option `body`."""
        data = await self._request.body()
        try:
            body = user_json.parse("the body", data.decode()) if data.strip() else {}
        except UnicodeDecodeError:
            raise InvalidArgument("the body is not UTF-8 text; send JSON, uncompressed") from None
        if is_list:
            return {"body": body}
        if not isinstance(body, dict):
            raise InvalidArgument("the body must be a JSON object")
        return body


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(plain.to_json(value), status, headers, "application/json")


def refusal(error: StepwellError) -> Response:
    """An error may bring its own `http_status` and `http_headers`, as one from a project's handler does."""
    usual = 413 if isinstance(error, InputTooLarge) else _STATUSES.get(error.code, 500)
    status = error.http_status or usual
    headers = {"Retry-After": str(math.ceil(wait))} if (wait := getattr(error, "retry_after", 0)) else {}
    headers.update(error.http_headers or {})
    # Clients of LangGraph's server look for these words.
    detail = f"not found: {error}" if usual == 404 else str(error)
    return reply({"detail": detail, "code": error.reason}, status, headers)
