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

from stepwell._config.http import ANY, HttpSettings

_EXPOSED = ["Content-Location", "Location", "Mcp-Session-Id", "Retry-After", "X-Pagination-Next", "X-Pagination-Total"]
_LOCAL_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_STRANGERS = [f"{scheme}://a-stranger.{domain}" for scheme in ("http", "https") for domain in ("com", "invalid")]
"""A pattern that matches one of these admits pages that anyone can put up, as "*" does."""


class OriginCheckMiddleware:
    """Refuses a request whose Host or Origin is not one of the service's own.

    With `cors`, the pages that the settings name may call too. A setting that admits every page holds only where the
    port `needs_credential`, and never with cookies: a page must then know a secret to get anything.
    """

    def __init__(
        self, app: ASGIApp, settings: HttpSettings, *, cors: bool = False, needs_credential: bool = False
    ) -> None:
        self._app = app
        self._settings = settings
        self._cors = cors
        self._needs_credential = needs_credential
        rules = settings.cors
        self._listed = {*settings.cors_origins, *rules.allow_origins}
        self._pattern = re.compile(rules.allow_origin_regex or "(?!)")
        self._is_pattern_open = any(map(self._pattern.fullmatch, ["null", *_STRANGERS]))
        shared = rules.model_dump(include={"allow_methods", "allow_headers", "max_age"})
        # These see only the origins that have been admitted.
        shared |= {"allow_origin_regex": ".*", "expose_headers": [*_EXPOSED, *rules.expose_headers]}
        self._for_named = CORSMiddleware(app, allow_credentials=rules.allow_credentials, **shared)
        self._for_anyone = CORSMiddleware(app, **shared)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        origin = headers.get("origin", "").lower()
        if reason := host_refusal(headers.get("host", ""), self._settings):
            app = _refusal(reason)
        elif self._is_own(headers):
            app = self._app
        elif self._is_named(origin):
            app = self._for_named
        elif self._needs_credential and self._is_anyone_admitted(origin):
            # A browser sends them with a form or a WebSocket, and asks nobody first.
            scope = {**scope, "headers": [header for header in scope["headers"] if header[0] != b"cookie"]}
            app = self._for_anyone
        else:
            app = _refusal(f"Pages of {origin!r:.100} may not call this port; {self._advice(origin)}.")
        await app(scope, receive, send)

    def _is_own(self, headers: Headers) -> bool:
        # A page that sends no referrer posts its own forms with the origin "null".
        if "origin" not in headers or headers.get("sec-fetch-site") == "same-origin":
            return True
        scheme, _, authority = headers["origin"].lower().partition("://")
        # A proxy may have changed the Host.
        return authority == headers["host"].lower() or (scheme == "https" and authority in self._settings.hosts)

    def _is_named(self, origin: str) -> bool:
        is_local = self._settings.local_origins and _LOCAL_ORIGIN.fullmatch(origin)
        is_matched = not self._is_pattern_open and self._pattern.fullmatch(origin)
        return self._cors and bool(origin in self._listed - {ANY} or is_local or is_matched)

    def _is_anyone_admitted(self, origin: str) -> bool:
        return self._cors and bool(ANY in self._listed or self._pattern.fullmatch(origin))

    def _advice(self, origin: str) -> str:
        if self._is_anyone_admitted(origin):
            return "it needs no credential, so http.cors admits only the origins that it names, and not every one"
        return "http.cors.allow_origins lists those that may call the API"


def _refusal(reason: str) -> ASGIApp:
    return PlainTextResponse(reason + "\n", 403, {"X-Content-Type-Options": "nosniff"})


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
