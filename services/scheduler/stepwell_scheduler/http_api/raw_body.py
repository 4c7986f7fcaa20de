"""The body of a route that belongs to another protocol, which reads it for itself and has errors of its own."""

from typing import Any, Self

from starlette.requests import Request
from starlette.responses import Response

from stepwell._wire import user_json
from stepwell.errors import InvalidArgument, StepwellError
from stepwell_scheduler.app.options import Options
from stepwell_scheduler.http_api.request import refusal


class RawBody(Options):
    """A handler that takes a subclass of this in place of options gets the request with its query and body unread."""

    _request: Request

    @classmethod
    def of(cls, request: Request) -> Self:
        body = cls()
        body._request = request
        return body

    @classmethod
    def refusal(cls, error: StepwellError) -> Response:
        """Report an error that the handler has let through, or one from before it, such as a missing credential."""
        return refusal(error)

    @property
    def request(self) -> Request:
        """Its `body()` raises InputTooLarge. To hear of a hang-up, use the `receive` that the response is given."""
        return self._request

    async def parsed(self) -> Any:
        """Give the body as JSON, within the limits of all users' JSON. Raises InvalidArgument or InputTooLarge."""
        try:
            return user_json.parse("the body", (await self._request.body()).decode())
        except UnicodeDecodeError:
            raise InvalidArgument("the body is not UTF-8 text; send JSON, uncompressed") from None
