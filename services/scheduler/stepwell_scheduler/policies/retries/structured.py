"""Carries structured output over to a fallback.

A graph's parser was made for the first model, and looks where that puts the value: in a tool call, in the text, or
under `parsed`. So the fallback is asked in its own way, and its answer is put where the parser looks.
"""

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.tool import tool_call
from langchain_core.runnables import RunnableBinding, RunnableSequence
from langchain_core.utils.function_calling import convert_to_json_schema
from langchain_core.utils.json import parse_json_markdown

from stepwell_scheduler.calls.providers import finish_reason, is_gemini, is_openai, provider_of

_HINT = "ls_structured_output_format"
"""The option by which `with_structured_output` tells a tracer of its method."""
_ANY_JSON = {"type": "json_object"}


@dataclass(frozen=True, slots=True)
class Structure:
    """The value that a graph has asked its model for."""

    schema: dict[str, Any] | None
    """A JSON schema whose title names it, or None for any JSON object."""
    as_call: bool = False
    """The graph reads it from a call to a tool of that name."""
    as_parsed: bool = False
    """The graph reads it from `parsed`, where OpenAI's SDK puts it."""
    openai_format: Any = None
    """The `response_format` of a first model that is OpenAI's, which another such model takes as it is."""

    def options_for(self, model: BaseChatModel, *, can_be_forced: bool) -> dict[str, Any]:
        """Give the options that ask this model for the value, and for nothing else."""
        if self.schema is None or (self.openai_format and is_openai(model)):
            return self.options_beside_tools(model)
        has_no_format = (model.profile or {}).get("structured_output") is False
        method = "function_calling" if has_no_format or (self.as_call and can_be_forced) else "json_schema"
        return bound_options(model.with_structured_output(self.schema, method=method))

    def options_beside_tools(self, model: BaseChatModel) -> dict[str, Any]:
        """Give them in OpenAI's form, which `create_agent` passes to every provider's model."""
        if self.openai_format and is_openai(model):
            return {"response_format": self.openai_format}
        if self.schema is None:
            # Claude has no such mode. OpenAI demands that the prompt asks for JSON too.
            return {"response_format": _ANY_JSON} if is_openai(model) or is_gemini(model) else {}
        named = {"name": self.schema["title"], "schema": self.schema}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def placed(self, reply: BaseMessage) -> BaseMessage:
        """Give the reply with its value where the graph looks. One with no whole value is left as it is."""
        if self.schema is None or not isinstance(reply, AIMessage) or finish_reason(reply) == "length":
            return reply
        name, changes = self.schema["title"], dict[str, Any]()
        if not reply.tool_calls:
            try:
                value = parse_json_markdown(reply.text, parser=json.loads)
            except (ValueError, RecursionError):
                return reply
            if self.as_call and isinstance(value, dict):
                changes = {"content": "", "tool_calls": [tool_call(name=name, args=value, id=uuid.uuid4().hex)]}
        elif reply.tool_calls[0]["name"] == name and not self.as_call:
            value = reply.tool_calls[0]["args"]
            changes = {"content": json.dumps(value, ensure_ascii=False), "tool_calls": [], "additional_kwargs": {}}
        else:
            return reply
        if self.as_parsed and reply.additional_kwargs.get("parsed") is None:
            changes["additional_kwargs"] = changes.get("additional_kwargs", reply.additional_kwargs) | {"parsed": value}
        # Made anew, since a chunk derives its tool calls from their pieces.
        fields = {key: value for key, value in reply if key not in ("type", "tool_call_chunks")}
        return type(reply)(**fields | changes) if changes else reply


def structure_of(model: Any, options: Mapping[str, Any]) -> Structure | None:
    """Find what a call asks for, in its options or its model's fields, in the words of any provider."""
    asked = {**vars(model), **(vars(model).get("model_kwargs") or {}), **options}
    hint, tools = asked.get(_HINT) or {}, asked.get("tools") or []
    if hint.get("kwargs", {}).get("method") == "function_calling" and len(tools) == 1:
        return Structure(_titled(tools[0].get("function", tools[0])), as_call=True)
    own = asked.get("response_format") if provider_of(model) == "openai" else None
    wanted = (
        asked.get("response_format")
        or _format_in(asked.get("output_config"))
        or _format_in(asked.get("text"))
        or asked.get("response_json_schema")
        or asked.get("response_schema")
        or asked.get("format")
    )
    if wanted in (_ANY_JSON, "json") or (not wanted and asked.get("response_mime_type") == "application/json"):
        return Structure(None)
    if not wanted or wanted == {"type": "text"} or isinstance(wanted, str):
        return None
    return Structure(_titled(wanted), as_parsed=isinstance(own, type), openai_format=own)


def bound_options(runnable: Any) -> dict[str, Any]:
    """Give the options that `bind_tools` or `with_structured_output` has bound to its model."""
    while isinstance(runnable, RunnableSequence):
        runnable = runnable.first
    options = runnable.kwargs if isinstance(runnable, RunnableBinding) else {}
    return {key: value for key, value in options.items() if key != _HINT}


def _format_in(config: Any) -> Any:
    return config.get("format") if isinstance(config, dict) else None


def _titled(wanted: Any) -> dict[str, Any]:
    """Give the JSON schema in a class, a tool or a provider's wrapper, titled as every provider allows."""
    if not isinstance(wanted, dict):
        wanted = convert_to_json_schema(wanted)
    wanted = wanted.get("json_schema", wanted)
    schema = next((wanted[key] for key in ("schema", "parameters", "input_schema") if key in wanted), wanted)
    name = re.sub(r"[^\w-]", "_", wanted.get("name") or schema.get("title") or "output", flags=re.ASCII)
    described = {"description": wanted["description"]} if wanted.get("description") else {}
    return {**described, **schema, "title": name[:64]}
