"""HTTP endpoints as tools."""

import contextlib
import json
import re
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import parse_qs, quote, urlencode

import httpx

from stepwell._config.hosted import ARGUMENT, HttpEndpoint
from stepwell._tools.interface import ToolContext, ToolError
from stepwell._wire.spans import trace_headers
from stepwell._wire.user_json import MAX_BYTES
from stepwell.errors import ConfigError
from stepwell_toolgateway.hosted.definitions import ToolDefinition
from stepwell_toolgateway.hosted.statuses import status_error
from stepwell_toolgateway.hosted.templates import ValueTemplates

_MAX_REDIRECTS = 5
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError)


def open_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(
        # The tool's policy bounds the rest of the call, and how many calls there are.
        timeout=httpx.Timeout(None, connect=10),
        # Servers commonly close an idle connection after 5 s, and a write that met the close would be unknown.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=2),
        # A cookie that one user's call received would go out with the next user's.
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        headers={"accept-encoding": "identity", "user-agent": "stepwell"},
    )


class HttpTool:
    """Turns a tool's arguments into a request to an HTTP endpoint, and the response into its result."""

    def __init__(self, settings: HttpEndpoint, headers: ValueTemplates, client: httpx.AsyncClient) -> None:
        self._method = settings.method
        self._path, _, self._query = settings.url.partition("?")
        self._in_url = list(dict.fromkeys(ARGUMENT.findall(settings.url)))
        self._headers = headers
        self._client = client

    def definition(self, name: str, description: str, parameters: dict[str, Any] | None) -> ToolDefinition:
        schema = {"type": "object", "additionalProperties": False, **(parameters or {})}
        try:
            httpx.URL(self._path)
            schema["properties"] = {one: {"type": "string"} for one in self._in_url} | schema.get("properties", {})
            schema["required"] = list(dict.fromkeys([*self._in_url, *schema.get("required", [])]))
        except httpx.InvalidURL as error:
            raise ConfigError(f"tool {name!r}: its URL is invalid: {error}") from None
        except TypeError:
            raise ConfigError(f"tool {name!r}: `properties` must be a table, and `required` a list of names") from None
        return ToolDefinition(name, description, schema)

    async def call(self, arguments: dict[str, Any], context: ToolContext) -> str:
        request = self._build(arguments, context)
        for _ in range(_MAX_REDIRECTS + 1):
            try:
                async with contextlib.aclosing(await self._client.send(request, stream=True)) as response:
                    if not response.next_request:
                        return await _read(response)
            except _NOT_SENT as error:
                raise ToolError(f"cannot reach {request.url.host} ({type(error).__name__})", retryable=True) from None
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                cause = type(error).__name__
                raise ToolError(f"{request.url.host} gave no whole answer ({cause})", unknown=True) from None
            target, keeps_method = response.next_request.url, response.status_code in (307, 308)
            if self._method != "GET" and not keeps_method:
                # A failure of the GET that follows would be taken for a failure of this request.
                if response.status_code == httpx.codes.SEE_OTHER:
                    return f"Done. The result is at {target}"
                raise ToolError(
                    f"the server answered HTTP {response.status_code}, a redirect to {target}", unknown=True
                )
            if (target.scheme, target.netloc) != (request.url.scheme, request.url.netloc):
                raise ToolError(
                    f"the server redirected to {target.scheme}://{target.netloc.decode()}, which the tool may not reach"
                )
            request = response.next_request
        raise ToolError(f"the server redirected more than {_MAX_REDIRECTS} times")

    def _build(self, arguments: dict[str, Any], context: ToolContext) -> httpx.Request:
        path = ARGUMENT.sub(lambda match: _segment(match[1], arguments[match[1]]), self._path)
        query = ARGUMENT.sub(lambda match: quote(_as_text(arguments[match[1]]), safe=""), self._query)
        rest = {name: value for name, value in arguments.items() if name not in self._in_url}
        has_body = self._method not in ("GET", "DELETE")
        if not has_body:
            if fixed := sorted(rest.keys() & parse_qs(query, keep_blank_values=True).keys()):
                raise ToolError(f"the argument {fixed[0]} is fixed for this tool; leave it out")
            lists = {name: value if isinstance(value, list) else [value] for name, value in rest.items()}
            pairs = [(name, _as_text(one)) for name, values in lists.items() for one in values if one is not None]
            query = "&".join(filter(None, [query, urlencode(pairs, quote_via=quote)]))
        headers = httpx.Headers({"idempotency-key": context.idempotency_key, **trace_headers()})
        headers.update(self._headers.headers(context))
        url = f"{path}?{query}" if query else path
        try:
            return self._client.build_request(self._method, url, headers=headers, json=rest if has_body else None)
        except httpx.InvalidURL as error:
            raise ToolError(f"the arguments do not fit in a URL: {error}") from None


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _segment(name: str, value: object) -> str:
    text = _as_text(value)
    # Encoding is not enough: some servers decode a slash before they resolve dots.
    if {"", ".", ".."} & set(re.split(r"[/\\]", text)):
        raise ToolError(f"the argument {name} goes in a path, so no part of it can be empty, '.' or '..'")
    return quote(text, safe="")


async def _read(response: httpx.Response) -> str:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BYTES:
            break
    kind = response.headers.get("content-type", "").partition(";")[0]
    if kind.startswith(("image/", "audio/", "video/")) or (not response.charset_encoding and b"\0" in body):
        text = f"[{kind or 'binary data'}, {len(body):,} bytes]"
    else:
        text = body.decode(response.encoding or "utf-8", errors="replace")
    if not response.is_success:
        raise status_error(response.status_code, response.headers.get("retry-after"), text)
    return text or f"Done (HTTP {response.status_code})."
