"""A tool's JSON Schema."""

import json
import threading
from typing import Any

from cachetools import LRUCache, cached
from langchain_core.tools import BaseTool

from stepwell._tools.arguments import schema_of

_CACHED_SCHEMAS = 1024


def schema_text(tool: BaseTool) -> str:
    """Give the schema that a model sees, or "" for a tool whose arguments have none."""
    return _schema_and_source(tool)[0]


@cached(LRUCache(_CACHED_SCHEMAS), key=lambda tool: id(tool.args_schema or tool), lock=threading.Lock())
def _schema_and_source(tool: Any) -> tuple[str, object]:
    """The source is kept in the cache so that its id cannot be reused."""
    if not tool.args_schema:
        return "", tool
    try:
        schema = tool.tool_call_schema
        return schema_of(
            json.dumps(schema if isinstance(schema, dict) else schema.model_json_schema())
        ).text, tool.args_schema
    except Exception:  # A pydantic model may have a type that JSON lacks, and a given schema may not be valid.
        return "", tool.args_schema
