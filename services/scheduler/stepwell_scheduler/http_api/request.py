"""One HTTP request, and a JSON reply to it."""

from typing import Any, TypeVar
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire import user_json
from stepwell.errors import InputTooLarge, InvalidArgument
from stepwell_scheduler import plain
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.options import Options, read_options

T = TypeVar("T", bound=Options)


class HttpRequest:
    """What an authenticated request says. `client` makes the operations that it asks for."""

    def __init__(self, request: Request, client: ClientCall) -> None:
        self.client = client
        self.method, self.headers = request.method, request.headers
        self.path = {name: unquote(value) for name, value in request.path_params.items()}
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

    async def _body(self, *, is_list: bool) -> dict[str, Any]:
        """A body that `is_list` becomes the option `body`."""
        data, declared = bytearray(), int(self.headers.get("content-length", 0))
        if declared <= user_json.MAX_BYTES:
            async for piece in self._request.stream():
                data += piece
                if len(data) > user_json.MAX_BYTES:
                    break
        if max(declared, len(data)) > user_json.MAX_BYTES:
            raise InputTooLarge(
                f"the body is over the limit of {user_json.MAX_BYTES:,} bytes; pass a reference to the data instead"
            )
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
