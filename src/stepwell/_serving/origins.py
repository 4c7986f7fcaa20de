"""Keeps other sites' pages, in a browser that can reach an HTTP port, from using it.

A page can send a request anywhere, which shows in Origin. It can also point its own name at this address, and then read
the answers too, which shows in Host.
"""

import contextlib
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stepwell._config.http import HttpSettings


class OriginCheckMiddleware:
    """Refuses an HTTP request whose Host or Origin is not one of the service's own.

    With `cors`, the pages of `http.cors_origins` may call too, though never with cookies.
    """

    def __init__(self, app: ASGIApp, settings: HttpSettings, *, cors: bool = False) -> None:
        self._settings = settings
        self._others = settings.cors_origins if cors else []
        self._app = app
        if self._others:
            exposed = ["Content-Location", "Location", "Retry-After", "X-Pagination-Next", "X-Pagination-Total"]
            self._app = CORSMiddleware(app, self._others, ["*"], ["*"], expose_headers=exposed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if reason := host_refusal(headers.get("host", ""), self._settings) or self._origin_refusal(headers):
            await PlainTextResponse(reason + "\n", 403, {"X-Content-Type-Options": "nosniff"})(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _origin_refusal(self, headers: Headers) -> str | None:
        # A page that sends no referrer posts its own forms with the origin "null".
        if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
            return None
        origin = headers["origin"].lower()
        scheme, _, authority = origin.partition("://")
        # A proxy may have changed the Host.
        is_own = authority == headers["host"].lower() or (scheme == "https" and authority in self._settings.hosts)
        if is_own or origin in self._others:
            return None
        return f"Pages of {origin!r:.100} may not call this port; http.cors_origins lists those that may call the API."


def host_refusal(header: str, settings: HttpSettings) -> str | None:
    """Return why a Host header is refused, or None.

    An IP address is always good, since nobody can point one elsewhere.
    """
    name = re.sub(r"\.?(:\d*)?\Z", "", header.lower(), count=1)
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(name.removeprefix("[").removesuffix("]"))
        return None
    if name == "localhost" or name in settings.hosts:
        return None
    return f"This port does not answer to the name {name!r:.100}; add it to http.hosts."
