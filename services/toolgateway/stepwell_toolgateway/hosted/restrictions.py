"""Restricts what a registered tool may ask of the gateway, which every tenant shares."""

import string
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

import httpx

from stepwell._config.access import AuthSettings
from stepwell._config.hosted import ToolSource
from stepwell.errors import ConfigError

_MAX_SCHEMA_VALUES = 50_000
_MAX_REPEATS = 2


def check_host(source: ToolSource, auth: AuthSettings) -> None:
    """Refuse a host that the operator has not allowed.

    The gateway can reach what a tenant must not, such as the /metrics that name the others.
    """
    if not auth.secret:
        return
    try:
        url = httpx.URL(source.http.url if source.http else f"//{source.provider and source.provider.address}")
    except httpx.InvalidURL as error:
        raise ConfigError(f"its address is invalid: {error}") from None
    host = url.raw_host.decode().lower().removesuffix(".")
    if not any(fnmatchcase(host, pattern) for pattern in auth.tool_hosts):
        raise ConfigError(f"a registered tool may not call {host:.100}; an operator can add it to auth.tool_hosts")


def check_template(template: str) -> None:
    names = Counter(match["named"] or match["braced"] for match in string.Template.pattern.finditer(template))
    for name, count in names.items():
        if name and count > _MAX_REPEATS:
            raise ConfigError(f"the template has ${name:.80} {count} times; the limit is {_MAX_REPEATS}")


def check_references(schema: dict[str, Any]) -> None:
    """Refuse a schema whose references expand too far.

    Forty definitions that each name the next twice make 2**40 checks of one argument.
    """
    pending: list[Any] = [schema]
    # The list grows as it is read.
    for part in pending:
        if len(pending) > _MAX_SCHEMA_VALUES:
            raise ConfigError("the schema refers to itself, or is too large once each $ref is written out; simplify it")
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            pending += part.values()
            # Each of these could lead a reference somewhere else than `_target` does.
            for key in ("$id", "$dynamicRef", "$recursiveRef"):
                if isinstance(part.get(key), str) and (key != "$id" or part is not schema):
                    raise ConfigError(f"a registered tool's schema cannot have {key}; use $ref and $defs")
            if isinstance(draft := part.get("$schema"), str) and "draft-04" in draft:
                raise ConfigError("a registered tool's schema cannot be of draft 4; leave out $schema")
            if isinstance(reference := part.get("$ref"), str):
                pending.append(_target(schema, reference))


def _target(schema: Any, reference: str) -> Any:
    start, *steps = unquote(reference).split("/")
    try:
        if start != "#":
            raise LookupError
        for step in steps:
            schema = schema[int(step) if isinstance(schema, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise ConfigError(f'the $ref {reference!r:.80} is not a path in the schema, such as "#/$defs/item"') from None
    return schema
