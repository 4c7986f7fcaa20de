"""Puts a request that was written for one model into the terms of another."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_function

from stepwell_scheduler.calls.providers import is_anthropic, is_compatible_client, is_gemini, is_openai, provider_of
from stepwell_scheduler.policies.retries.structured import Structure, bound_options, structure_of

_SERVER_STATE = ("previous_response_id", "conversation", "previous_interaction_id", "cached_content")
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_PROBE = {"title": "probe", "description": "", "type": "object", "properties": {}}


class Unfit(Exception):
    """A fallback cannot be asked what the first model was."""


class Request(NamedTuple):
    """What a fallback is sent, and the structure that the graph expects of its reply."""

    messages: list[BaseMessage]
    options: dict[str, Any]
    structure: Structure | None


class Fallback:
    """A model that answers in another's place."""

    def __init__(self, model: BaseChatModel) -> None:
        self.model = model
        self._can_be_forced = not is_anthropic(model) or _forces_tools(model)

    def request(self, first: Any, messages: list[BaseMessage], options: dict[str, Any]) -> Request:
        if kept := next((name for name in _SERVER_STATE if options.get(name) or vars(first).get(name)), None):
            raise Unfit(f"part of the request is kept by the first model's provider, under {kept}")
        is_foreign = provider_of(first) != provider_of(self.model)
        try:
            structure = structure_of(first, options)
            translated = self._shared(options) | self._tools_and_format(options, structure, is_foreign=is_foreign)
        except Unfit:
            raise
        except Exception as error:  # Each provider's package refuses a schema or a tool in its own way.
            raise Unfit(f"it cannot take the tools or the schema: {error!r:.200}") from error
        return Request(list(map(_in_standard_blocks, messages)) if is_foreign else messages, translated, structure)

    def _shared(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Give the options that all providers have, where this model takes them."""
        model, shared = self.model, {"stop": options["stop"]} if "stop" in options else {}
        if cap := next(filter(None, map(options.get, _CAPS)), None):
            shared["max_output_tokens" if is_gemini(model) else "max_tokens"] = cap
        fixed = (model.profile or {}).get("temperature") is False or not self._can_be_forced
        if (temperature := options.get("temperature")) is not None and not fixed:
            shared["temperature"] = min(temperature, 1) if is_anthropic(model) else temperature
        return shared

    def _tools_and_format(
        self, options: Mapping[str, Any], structure: Structure | None, *, is_foreign: bool
    ) -> dict[str, Any]:
        model = self.model
        tools = [] if structure and structure.as_call else options.get("tools") or []
        if not tools:
            return structure.options_for(model, can_be_forced=self._can_be_forced) if structure else {}
        if is_foreign and (built_in := next(filter(_is_built_in, tools), None)):
            raise Unfit(f"the tool {built_in['type']!r} is built into the first model's provider")
        choice, extras = options.get("tool_choice"), dict[str, Any]()
        one_at_a_time = options.get("parallel_tool_calls") is False or _field(choice, "disable_parallel_tool_use")
        if one_at_a_time and is_compatible_client(model):
            extras["parallel_tool_calls"] = False
        format = structure.options_beside_tools(model) if structure else {}
        # Beside a format, OpenAI's SDK takes only strict tools in chat completions.
        if format and is_openai(model) and not vars(model)["use_responses_api"]:
            extras["strict"] = True
        if is_foreign or "strict" in extras:
            tools = [tool if _is_built_in(tool) else _as_function(tool) for tool in tools]
        return bound_options(model.bind_tools(tools, tool_choice=self._choice(choice), **extras)) | format

    def _choice(self, choice: Any) -> Any:
        name = _field(choice, "name") or _field(_field(choice, "function"), "name") or _field(choice, "type") or choice
        if name == "none":
            # ChatAnthropic would take the word for a tool's name.
            return {"type": "none"} if is_anthropic(self.model) else name
        if name and not self._can_be_forced:
            return "auto"
        return "any" if name in ("required", True) else name


def _forces_tools(claude: BaseChatModel) -> bool:
    """Some refuse a forced call, as all do while they think. LangChain knows which, and warns of it."""
    with warnings.catch_warnings(action="ignore"):
        return "tool_choice" in bound_options(claude.with_structured_output(_PROBE, method="function_calling"))


def _is_built_in(tool: Any) -> bool:
    return _field(tool, "type") not in (None, "function") and "input_schema" not in tool


def _as_function(tool: Any) -> dict[str, Any]:
    function = convert_to_openai_function(_field(tool, "function") or tool)
    # OpenAI's strict mode has rules that a schema for another provider need not keep.
    return {"parameters": {"type": "object", "properties": {}}} | {
        key: value for key, value in function.items() if key != "strict"
    }


def _in_standard_blocks(message: BaseMessage) -> BaseMessage:
    """Every provider's package takes LangChain's own blocks, but few take another provider's."""
    if isinstance(message, AIMessage) or isinstance(message.content, str):
        return message
    blocks: list[Any] = []
    for block in message.content_blocks:
        if block["type"] == "text":
            blocks.append({"type": "text", "text": block["text"]})
        else:
            blocks.append(block["value"] if block["type"] == "non_standard" else block)
    return message.model_copy(update={"content": blocks})


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
