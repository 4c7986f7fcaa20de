"""OpenAI's Responses API."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from stepwell._config.guardrails import Stage
from stepwell_scheduler.engine.sdks.formats.format import (
    Asked,
    Assembler,
    Choice,
    Format,
    Json,
    Piece,
    TextDelta,
    arguments_in,
    counts_of,
    dumps,
    event,
    has_only,
    pairs,
    prompt,
)
from stepwell_scheduler.engine.sdks.formats.openai_usage import usage_in

_CALLS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
"""For each kind of call, the field of its arguments, and the events that stream them."""
_ACTIONS = ("computer_call", "shell_call", "local_shell_call", "apply_patch_call", "mcp_approval_request")
"""Calls that the client is to make, but of no named tool."""
_EMPTY: dict[str, Json] = {"message": {"content": []}, "reasoning": {"summary": []}}
_ECHOED = ("instructions", "tools")
_ENDS = ("completed", "incomplete")
_PLAIN = {"type", "item_id", "output_index", "content_index", "delta", "sequence_number", "obfuscation"}


class Responses(Format):
    """POST /responses."""

    provider = "openai"
    conversation = ("instructions", "input")

    def text_delta(self, event: Json) -> TextDelta | None:
        if event["type"] == "response.output_text.delta" and has_only(event, _PLAIN):
            return TextDelta(event, "delta", (event["item_id"], event["output_index"], event["content_index"]))
        return None

    def unguardable(self, body: Json) -> tuple[Stage, str] | None:
        return next((("arguments", f"a {one['type']}") for one in body["output"] if one["type"] in _ACTIONS), None)

    def packed(self, body: Json) -> Json:
        return body | {name: None for name in _ECHOED if name in body}

    def unpacked(self, body: Json, request: Json) -> Json:
        echoed = {"instructions": request.get("instructions"), "tools": request.get("tools") or []}
        return body | {name: one for name, one in echoed.items() if name in body}

    def messages(self, item: Any) -> list[BaseMessage]:
        if isinstance(item, str):
            return [HumanMessage(item)]
        kind = item.get("type", "message")
        if kind == "reasoning":
            return []
        if kind in _CALLS:
            return [Choice(calls=[_asked(item)]).message()]
        if kind.endswith("_call_output"):
            output = item["output"]
            return [ToolMessage([output] if isinstance(output, dict) else output, tool_call_id=item["call_id"])]
        if kind != "message":
            return [HumanMessage(dumps(item))]
        if not isinstance(content := item["content"], str):
            content = [{"type": "text", "text": part["text"]} if "text" in part else part for part in content]
        return [AIMessage(content) if item["role"] == "assistant" else prompt(item["role"], content)]

    def choices(self, body: Json) -> list[Choice]:
        output = body["output"]
        parts = [part for item in output if item["type"] == "message" for part in item["content"]]
        thoughts = [
            part["text"]
            for item in output
            if item["type"] == "reasoning"
            for part in (*(item.get("summary") or ()), *(item.get("content") or ()))
        ]
        text, refusal = ("".join(part.get(name) or "" for part in parts) for name in ("text", "refusal"))
        return [Choice(text, [_asked(one) for one in output if one["type"] in _CALLS], "\n\n".join(thoughts), refusal)]

    def metadata(self, body: Json, index: int) -> Json:
        kept = {name: body.get(name) for name in ("id", "status", "incomplete_details", "service_tier")}
        return kept | {"model_name": body.get("model")}

    def usage(self, body: Json) -> Json | None:
        return usage_in(body, "input", "output")

    def blank(self, replies: Sequence[AIMessage]) -> Json:
        said = replies[0].response_metadata
        usage: Json = dict(zip(("input_tokens", "output_tokens", "total_tokens"), counts_of(replies[0]), strict=True))
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return {
            **{name: said.get(name) for name in ("id", "status", "incomplete_details", *_ECHOED)},
            "object": "response",
            "created_at": 0,
            "model": said.get("model_name"),
            "output": [],
            "usage": usage,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
        }

    def write(self, body: Json, index: int, old: Choice, new: Choice) -> None:
        output = body["output"]
        body.pop("output_text", None)
        if (new.text, new.refusal) != (old.text, old.refusal):
            if not (messages := [item for item in output if item["type"] == "message"]):
                messages = [{"type": "message", "id": f"msg_{body['id']}", "role": "assistant", "status": "completed"}]
                output += messages
            for message in messages:
                message["content"] = [{"type": "output_text", "text": "", "annotations": []}]
            messages[-1]["content"][0]["text"] = new.text
            if new.refusal:
                messages[-1]["content"][bool(new.text) :] = [{"type": "refusal", "refusal": new.refusal}]
        if new.thought != old.thought:
            # The item stays, since the provider refuses a call that has lost the reasoning that led to it.
            for item in (item for item in output if item["type"] == "reasoning"):
                item.pop("content", None)
                item["summary"] = []
        places = [item for item in output if item["type"] in _CALLS]
        for number, (was, call) in enumerate(pairs(old, new)):
            if was is None:
                ids = {"id": f"fc_{call.id}", "call_id": call.id, "status": "completed"}
                output.append({"type": "function_call", "name": call.name, "arguments": call.text} | ids)
            elif was != call:
                place = places[number]
                place |= {"input": call.arguments["input"]} if "input" in place else {"arguments": call.text}

    def assembler(self, request: Json) -> Assembler:
        return _Events(request)

    def events(self, body: Json, request: Json) -> Iterator[bytes]:
        opening: Json = body | {"status": "in_progress", "output": [], "usage": None}
        events: list[Json] = [{"type": f"response.{name}", "response": opening} for name in ("created", "in_progress")]
        for index, item in enumerate(body["output"]):
            events += [one | {"output_index": index} for one in _item_events(item)]
        if body.get("status") in _ENDS:
            events.append({"type": f"response.{body['status']}", "response": body})
        return (event(one | {"sequence_number": number}, named=True) for number, one in enumerate(events))


class _Events(Assembler):
    """Joins the events of a response. The last holds all of it, so the others matter only if it never comes."""

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._response: Json = {}
        self._items: dict[int, Json] = {}

    def add(self, event: Json) -> Piece:
        kind = event.get("type", "")
        self._response = event.get("response") or self._response
        if kind in ("error", "response.failed") or event.get("error"):
            return Piece.ERROR
        if kind.removeprefix("response.") in _ENDS:
            return Piece.END
        if "item" in event:
            self._items[event["output_index"]] = event["item"]
        item = self._items.get(event.get("output_index", -1), {})
        is_call = item.get("type") in (*_CALLS, *_ACTIONS)
        if not isinstance(delta := event.get("delta"), str):
            return Piece.CALL if is_call else Piece.OTHER
        self.characters += len(delta)
        if item.get("type") in _CALLS:
            field = _CALLS[item["type"]][0]
            item[field] = item.get(field, "") + delta
        elif kind == "response.output_text.delta" and item:
            item["content"] = item.get("content") or [{"type": "output_text", "text": "", "annotations": []}]
            item["content"][-1]["text"] += delta
        return Piece.CALL if is_call else Piece.TEXT

    def body(self) -> Json:
        return self._response | {"output": self._response.get("output") or list(self._items.values())}


def _asked(item: Json) -> Asked:
    arguments = arguments_in(item["arguments"]) if item["type"] == "function_call" else {"input": item["input"]}
    return Asked(item.get("call_id"), item["name"], arguments)


def _item_events(item: Json) -> Iterator[Json]:
    kind, owner = item["type"], {"item_id": item.get("id")}
    field, name = _CALLS.get(kind, ("", ""))
    empty: Json = {field: ""} if field else _EMPTY.get(kind, {})
    yield {"type": "response.output_item.added", "item": item | empty}
    if field:
        yield owner | {"type": f"{name}.delta", "delta": item[field]}
        yield owner | {"type": f"{name}.done", "name": item["name"], field: item[field]}
    for index, part in enumerate(item["content"] if kind == "message" else ()):
        yield from _part_events(part, owner | {"content_index": index}, "content_part", part["type"])
    for index, part in enumerate(item.get("summary") or () if kind == "reasoning" else ()):
        place = owner | {"summary_index": index}
        yield from _part_events(part, place, "reasoning_summary_part", "reasoning_summary_text")
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: Json, place: Json, whole: str, words: str) -> Iterator[Json]:
    field = "refusal" if "refusal" in part else "text"
    more: Json = {"logprobs": []} if words == "output_text" else {}
    yield place | {"type": f"response.{whole}.added", "part": part | {field: ""}}
    yield place | more | {"type": f"response.{words}.delta", "delta": part[field]}
    yield place | more | {"type": f"response.{words}.done", field: part[field]}
    yield place | {"type": f"response.{whole}.done", "part": part}
