"""Where the tools that the gateway hosts come from."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from stepwell._config.section import Section
from stepwell._config.units import Duration

ARGUMENT = re.compile(r"\{([\w-]+)\}")
"""Matches the placeholder of an argument in an HTTP tool's URL."""
REFERENCE = re.compile(r"\$\{(?:(env|secrets)\.([\w.-]+)|(user|tenant))\}")
"""Matches a reference such as `${env.NAME}` in a header, or in a server's environment."""

_MANAGED_HEADERS = {"host", "content-length", "transfer-encoding", "connection"}


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if "{" in parts.netloc:
        raise ValueError("an argument can go in the path or the query, but not in the host")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[\s#]", url):
        raise ValueError('write a whole URL with no space or fragment, such as "https://api.example.com/orders"')
    if "@" in parts.netloc or "${" in url:
        raise ValueError("a URL takes no credentials or references; put them in `headers`")
    return url


def _check_address(address: str) -> str:
    match = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
    if not match or match[1].lower().startswith("unix") or not 0 < int(match[2]) < 65536:
        raise ValueError(f"{address!r:.80} is not a gRPC address; write HOST:PORT")
    return address


def _check_references(value: str) -> str:
    if "${" in REFERENCE.sub("", value):
        raise ValueError("a reference is one of ${env.NAME}, ${secrets.NAME}, ${user} and ${tenant}")
    return value


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name) or name.lower() in _MANAGED_HEADERS:
            raise ValueError(f"{name!r:.80} is not a header that a tool can set")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"the header {name} has a line break or a character outside ASCII")
    return headers


def _check_shared(values: dict[str, str]) -> dict[str, str]:
    for name, value in values.items():
        if any(match[1] != "env" for match in REFERENCE.finditer(value)):
            raise ValueError(f"{name} serves every caller, so it can refer only to ${{env.NAME}}")
    return values


Url = Annotated[str, AfterValidator(_check_url)]
_Templates = dict[str, Annotated[str, AfterValidator(_check_references)]]
HeaderTemplates = Annotated[_Templates, AfterValidator(_check_headers)]


class HttpEndpoint(Section):
    """Describes the request that an HTTP tool sends."""

    url: Url
    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda value: str(value).upper())
    ] = "POST"
    headers: HeaderTemplates = {}


class ProviderEndpoint(Section):
    """Says how to reach a gRPC tool provider."""

    address: Annotated[str, AfterValidator(_check_address)]
    tls: bool = False
    headers: HeaderTemplates = {}


class ToolSource(Section):
    """Holds the keys of a [tools.NAME] table that define a hosted tool. The rest are its policy."""

    python: str | None = None
    http: HttpEndpoint | None = None
    provider: ProviderEndpoint | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None

    @property
    def is_hosted(self) -> bool:
        return (self.python, self.http, self.provider) != (None, None, None)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if sum(source is not None for source in (self.python, self.http, self.provider)) > 1:
            raise ValueError("give only one of python, http and provider")
        if self.description is not None and not self.is_hosted:
            raise ValueError("only a tool with python, http or provider takes a description")
        if self.parameters is not None and not (self.http or self.provider):
            raise ValueError("only a tool with http or provider takes parameters")
        if self.http and not self.description:
            raise ValueError("an HTTP tool needs a description, for the model")
        return self


class ServerSettings(Section):
    """Holds the settings of any server that lists its own tools."""

    tools: list[str] | None = None
    trusted: bool = False
    list_headers: Annotated[HeaderTemplates, AfterValidator(_check_shared)] = {}
    start_timeout: Duration = 20.0
    refresh: Duration = 30.0


class McpSettings(ServerSettings):
    """Holds `[mcp.NAME]`: an MCP server, which is started as a command or reached at a URL."""

    command: Annotated[list[str], Field(min_length=1)] | None = None
    env: Annotated[_Templates, AfterValidator(_check_shared)] = {}
    url: Url | None = None
    headers: HeaderTemplates = {}

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either a command or a url")
        if self.command and (self.headers or self.list_headers):
            raise ValueError("headers need a url; a command takes `env`")
        if self.url and self.env:
            raise ValueError("env needs a command; a url takes `headers`")
        return self


class ProviderSettings(ServerSettings, ProviderEndpoint):
    """Holds `[providers.NAME]`: a gRPC provider whose tools the gateway hosts."""
