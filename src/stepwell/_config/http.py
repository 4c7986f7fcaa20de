"""How the HTTP ports answer. docs/guides/routes.md describes these."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, Field, NonNegativeInt

from stepwell._config.access import check_host
from stepwell._config.section import AnyCase, Section

ANY = "*"


def _check_origin(origin: str) -> str:
    # An app's web view and a browser's extension have schemes of their own.
    pattern = r"([a-z][a-z0-9+.-]*)://([a-z0-9_.-]+|\[[\da-f:]+\])(:\d{1,5})?/?"
    if not (match := re.fullmatch(pattern, origin.strip().lower())):
        raise ValueError(f'{origin!r:.80} is not an origin; write one such as "https://app.example.com"')
    # A browser leaves out the scheme's own port.
    scheme, host, port = match.groups("")
    return f"{scheme}://{host}{'' if (scheme, port) in (('http', ':80'), ('https', ':443')) else port}"


def _check_origin_or_any(origin: str) -> str:
    return ANY if origin.strip() == ANY else _check_origin(origin)


def _check_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r:.80} is not a regular expression: {error}") from None
    return pattern


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name.strip(), re.ASCII):
        raise ValueError(f"{name!r:.80} is not the name of a header or a method; give each name its own entry")
    return name.strip().lower()


def check_prefix(prefix: str) -> str:
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", prefix, re.ASCII):
        raise ValueError(f'{prefix!r:.80} is not a path; write one such as "/api" or "/agents/v1"')
    return prefix.removesuffix("/")


_Name = Annotated[str, AfterValidator(_check_name)]


class CorsSettings(Section):
    """Holds `[http.cors]`: which other sites' pages may call the scheduler's HTTP port, and how."""

    allow_origins: list[Annotated[str, AfterValidator(_check_origin_or_any)]] = []
    allow_origin_regex: Annotated[str, AfterValidator(_check_regex)] | None = None
    allow_methods: list[Annotated[_Name, AfterValidator(lambda name: name.upper())]] = [ANY]
    allow_headers: list[_Name] = [ANY]
    allow_credentials: bool = False
    expose_headers: list[_Name] = []
    max_age: NonNegativeInt = 600


class HeaderPatterns(Section):
    """Chooses among a request's headers, by names in which `*` stands for any text."""

    # LangGraph's server takes both spellings.
    includes: list[_Name] = Field([], validation_alias=AliasChoices("includes", "include"))
    excludes: list[_Name] = Field([], validation_alias=AliasChoices("excludes", "exclude"))


class HttpSettings(Section):
    """Holds `[http]`: whom the HTTP ports answer, and what the scheduler's serves."""

    hosts: list[Annotated[str, AfterValidator(check_host)]] = []
    cors_origins: list[Annotated[str, AfterValidator(_check_origin)]] = []
    local_origins: bool = False
    cors: CorsSettings = CorsSettings()

    app: str | None = None
    middleware_order: Annotated[Literal["middleware_first", "auth_first"], AnyCase] = "middleware_first"
    enable_custom_route_auth: bool = False
    mount_prefix: Annotated[str, AfterValidator(check_prefix)] = ""
    console_prefix: Annotated[str, AfterValidator(check_prefix)] = ""
    configurable_headers: HeaderPatterns = HeaderPatterns()
    logging_headers: HeaderPatterns = HeaderPatterns()

    disable_a2a: bool = False
    disable_assistants: bool = False
    disable_event_streaming: bool = False
    disable_mcp: bool = False
    disable_meta: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_threads: bool = False
    disable_ui: bool = False
    disable_webhooks: bool = False
