"""Checks a tool's result, or an agent's, against a JSON Schema."""

import json
from collections.abc import Mapping
from typing import Any

from stepwell._tools.arguments import Schema, schema_of
from stepwell.errors import ConfigError


def load_schema(owner: str, schema: Mapping[str, Any]) -> Schema:
    try:
        return schema_of(json.dumps(schema))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{owner} is not a JSON Schema: {str(error).splitlines()[0]}") from None
