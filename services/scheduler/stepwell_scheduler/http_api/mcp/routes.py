"""The routes of MCP's Streamable HTTP. The SDK is optional and slow to import, so the first request loads it."""

import asyncio
import functools
import importlib
from collections.abc import Awaitable, Callable

from starlette.responses import Response

from stepwell._auth.principal import Role
from stepwell._auth.rules import Rule
from stepwell._config.extras import require_extra
from stepwell.errors import ConfigError, InvalidArgument, StepwellError
from stepwell_scheduler.http_api.raw_body import RawBody
from stepwell_scheduler.http_api.request import HttpRequest, refusal, reply

_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603


class NotJson(InvalidArgument):
    """A body could not be parsed, which JSON-RPC has a code for."""


class Message(RawBody):
    """One JSON-RPC message of MCP."""

    @classmethod
    def refusal(cls, error: StepwellError) -> Response:
        usual = refusal(error)
        status = 400 if usual.status_code == 422 else usual.status_code
        # Clients try a 501 again, and take a 404 to mean that they must initialize again.
        status = 400 if isinstance(error, ConfigError) or status == 404 else status
        code = _PARSE_ERROR if isinstance(error, NotJson) else _INVALID_REQUEST if status < 500 else _INTERNAL_ERROR
        headers = {"www-authenticate": "Bearer"} if status == 401 else {}
        headers |= {name: one for name, one in usual.headers.items() if not name.startswith("content-")}
        problem = {"code": code, "message": str(error), "data": {"reason": error.reason}}
        return reply({"jsonrpc": "2.0", "id": None, "error": problem}, status, headers)


async def exchange(request: HttpRequest, message: Message) -> Response:
    """Serve the agents as tools, by the Model Context Protocol."""
    await request.client.admit("using MCP", Rule(Role.CALLER))
    answer = _load() if _load.cache_info().currsize else await asyncio.to_thread(_load)
    return await answer(request, message)


@functools.cache
def _load() -> Callable[[HttpRequest, Message], Awaitable[Response]]:
    require_extra("mcp", "serving agents at /mcp")
    return importlib.import_module(f"{__package__}.server").answer  # type: ignore[no-any-return]
