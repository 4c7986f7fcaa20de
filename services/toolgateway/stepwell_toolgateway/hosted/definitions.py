"""A tool as its source defines it, and as the gateway hosts it."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from stepwell._config.tools import ToolPolicy, ToolSettings
from stepwell._tools.arguments import refuse_reference
from stepwell._tools.interface import ToolContext, ToolError
from stepwell._tools.secrets import scrub
from stepwell._wire.user_json import MAX_BYTES
from stepwell.errors import ConfigError
from stepwell.v1.tool_pb2 import Tool, ToolEffect

Call = Callable[[dict[str, Any], ToolContext], Awaitable[str]]

_CUT = f"\n[The tool ran. Its result is cut here, at {MAX_BYTES // 2**20} MiB.]"


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """Describes a tool as its source defines it, before the config's table is applied."""

    name: str
    description: str
    schema: dict[str, Any]
    effect: str = "write"


@dataclass(frozen=True, slots=True)
class HostedTool:
    """Holds all that the gateway needs to list and to call a tool."""

    spec: Tool
    policy: ToolPolicy
    call: Call
    """Takes valid arguments, and gives text. It raises ToolError, and is cancelled when its time is up."""
    registered: bool = False


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ConfigError(f"{name!r:.80} cannot name a tool; models accept up to 64 letters, digits, _ and -")


def host_tool(
    definition: ToolDefinition,
    source: str,
    call: Call,
    table: ToolSettings | None,
    credentials: Mapping[str, str] | None = None,
) -> HostedTool:
    """Combine a tool's definition with its table in the config.

    `credentials` are the gateway's own, which are hidden in whatever the tool says.
    """
    check_name(definition.name)
    _check_schema(definition)
    table = table or ToolSettings()
    effect = table.effect or definition.effect
    if effect == "local":
        raise ConfigError(f'tool {definition.name!r} runs in the gateway, so its effect cannot be "local"')
    policy = table.model_dump(include=table.model_fields_set & ToolPolicy.model_fields.keys())
    spec = Tool(
        name=definition.name,
        description=table.description or definition.description,
        input_schema_json=json.dumps(definition.schema),
        effect=ToolEffect.Value(f"TOOL_EFFECT_{effect.upper()}"),
        source=source,
    )
    return HostedTool(spec, ToolPolicy(**policy | {"effect": effect}), _sanitised(call, credentials or {}))


def _check_schema(definition: ToolDefinition) -> None:
    if definition.schema.get("type") != "object":
        raise ConfigError(f'tool {definition.name!r}: its schema must have type = "object"')
    try:
        jsonschema_rs.validator_for(definition.schema, retriever=refuse_reference)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ConfigError(
            f"tool {definition.name!r}: its schema is invalid: {str(error).splitlines()[0]:.300}"
        ) from None


def _sanitised(call: Call, credentials: Mapping[str, str]) -> Call:
    """Wrap a call, so that its result and its errors hold no credential, and its result fits the size limit."""

    async def sanitised(arguments: dict[str, Any], context: ToolContext) -> str:
        try:
            result = scrub(await call(arguments, context), credentials)
        except ToolError as error:
            error.args = (scrub(str(error), credentials),)
            raise
        data = result.encode(errors="replace")
        # An error here would invite the model to repeat a call that has taken effect.
        return data.decode() if len(data) <= MAX_BYTES else data[: MAX_BYTES - len(_CUT)].decode(errors="ignore") + _CUT

    return sanitised
