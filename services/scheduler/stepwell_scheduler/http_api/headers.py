"""The headers of a request that the settings pass on: to a run's `configurable`, and to the log."""

import fnmatch
import json
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import structlog
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell._auth.principal import Principal
from stepwell._config.http import HeaderPatterns

log = structlog.get_logger()

_CREDENTIALS = {"authorization", "proxy-authorization", "x-api-key", "x-service-key", "x-tenant-id"}
"""No pattern chooses these."""


def configurable_headers(headers: Headers, patterns: HeaderPatterns, caller: Principal) -> dict[str, Any]:
    # LangGraph's server gives a request an id if it has none.
    chosen = _chosen({"x-request-id": str(uuid.uuid4()), **headers}, patterns) if patterns.includes else {}
    # An end user does not choose where a run's traces go.
    return chosen | ({} if caller.restricted else _langsmith_parent(headers))


def with_request_log(app: ASGIApp, patterns: HeaderPatterns) -> ASGIApp:
    """Log a line for each request as its response starts, if the patterns include any header."""

    async def logged(scope: Scope, receive: Receive, send: Send) -> None:
        asked = {"method": scope.get("method"), "path": scope["path"][:200]}
        headers = _chosen(Headers(scope=scope), patterns)
        headers.pop("cookie", None)

        async def log_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                log.info("answered a request", **asked, status=message["status"], headers=headers)
            await send(message)

        await app(scope, receive, log_and_send)

    return logged if patterns.includes else app


def _chosen(headers: Mapping[str, str], patterns: HeaderPatterns) -> dict[str, Any]:
    def is_chosen(name: str) -> bool:
        if name in _CREDENTIALS or any(fnmatch.fnmatchcase(name, one) for one in patterns.excludes):
            return False
        # Under a wildcard, a caller could otherwise set `model`, `user_id` or any other key that a graph reads.
        is_matched = "-" in name and any(fnmatch.fnmatchcase(name, one) for one in patterns.includes)
        return is_matched or name in patterns.includes

    return {name: value for name, value in headers.items() if is_chosen(name)}


def _langsmith_parent(headers: Headers) -> dict[str, Any]:
    """Give what a graph needs to continue its caller's LangSmith trace."""
    if "langsmith-trace" not in headers:
        return {}
    parent: dict[str, Any] = {"langsmith-trace": headers["langsmith-trace"]}
    for entry in headers.get("baggage", "").split(","):
        name, _, escaped = entry.strip().partition("=")
        match name, unquote(escaped):
            case "langsmith-project", project:
                parent[name] = project
            case "langsmith-tags", tags:
                parent[name] = tags.split(",")
            case "langsmith-metadata", text if (metadata := _json_object(text)) is not None:
                parent[name] = metadata
    return parent


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
