"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from stepwell_scheduler.engine.sdks.formats.format import (
    Asked,
    Assembler,
    Choice,
    Format,
    Json,
    Piece,
    TextDelta,
    arguments_in,
    counts,
    counts_of,
    dumps,
    event,
    has_only,
    pairs,
    present,
    prompt,
)

_CACHE_WRITES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details")
_STREAMED_FIELDS = {"text": ("text",), "thinking": ("thinking", "signature")}


class Messages(Format):
    """POST /v1/messages, and its forms on Vertex AI and Bedrock."""

    provider = "anthropic"
    conversation = ("system", "messages")
    error_event = "event: error\ndata: {}\n\n"

    def text_delta(self, event: Json) -> TextDelta | None:
        if event["type"] != "content_block_delta" or (delta := event["delta"])["type"] != "text_delta":
            return None
        is_plain = has_only(event, {"type", "index", "delta"}) and has_only(delta, {"type", "text"})
        return TextDelta(delta, "text", event["index"]) if is_plain else None

    def messages(self, item: Any) -> list[BaseMessage]:
        role, content = item["role"], item["content"]
        if isinstance(content, str):
            return [AIMessage(content) if role == "assistant" else prompt(role, content)]
        if role == "assistant":
            return [_choice(content)._replace(thought="").message()]
        results: list[BaseMessage] = [
            ToolMessage(block.get("content") or "", tool_call_id=block["tool_use_id"])
            for block in content
            if block["type"] == "tool_result"
        ]
        rest = [block for block in content if block["type"] != "tool_result"]
        return results + ([prompt(role, rest)] if rest else [])

    def choices(self, body: Json) -> list[Choice]:
        return [_choice(body["content"])]

    def metadata(self, body: Json, index: int) -> Json:
        kept = {name: body.get(name) for name in ("id", "usage", *_STOP_FIELDS)}
        return kept | {"model_name": body.get("model")}

    def usage(self, body: Json) -> Json | None:
        if not (usage := body.get("usage")):
            return None
        by_life = {name: (usage.get("cache_creation") or {}).get(name) for name in _CACHE_WRITES}
        cached, stored = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
        itemised = sum(filter(None, by_life.values()))
        read = (usage.get("input_tokens") or 0) + (cached or 0) + (itemised or stored or 0)
        inputs = by_life | {"cache_read": cached, "cache_creation": 0 if itemised else stored}
        thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
        # Until a stream's end, its count of the output is only that of the first token.
        written = (usage.get("output_tokens") or 0) if body.get("stop_reason") else 0
        return counts(read, written, None, inputs, {"reasoning": thinking})

    def blank(self, replies: Sequence[AIMessage]) -> Json:
        said, (read, written, _) = replies[0].response_metadata, counts_of(replies[0])
        return {
            **{name: said.get(name) for name in ("id", *_STOP_FIELDS)},
            "type": "message",
            "role": "assistant",
            "model": said.get("model_name"),
            "content": [],
            "usage": said.get("usage") or {"input_tokens": read, "output_tokens": written},
        }

    def write(self, body: Json, index: int, old: Choice, new: Choice) -> None:
        blocks = body["content"]
        if new.thought != old.thought:
            # The provider refuses a signed thought that has been changed, so it goes whole.
            blocks[:] = [block for block in blocks if block["type"] != "thinking"]
        if new.text != old.text:
            first = next((place for place, block in enumerate(blocks) if block["type"] == "text"), len(blocks))
            text = [{"type": "text", "text": new.text}] if new.text else []
            blocks[first:] = text + [block for block in blocks[first:] if block["type"] != "text"]
        places = [block for block in blocks if block["type"] == "tool_use"]
        for number, (was, call) in enumerate(pairs(old, new)):
            if was is None:
                blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
            else:
                places[number]["input"] = call.arguments

    def assembler(self, request: Json) -> Assembler:
        return _Events(request)

    def events(self, body: Json, request: Json) -> Iterator[bytes]:
        stop = {name: body[name] for name in _STOP_FIELDS if name in body}
        events: list[Json] = [{"type": "message_start", "message": body | dict.fromkeys(stop) | {"content": []}}]
        for index, block in enumerate(body["content"]):
            events += [one | {"index": index} for one in _block_events(block)]
        if body.get("stop_reason"):
            events += [{"type": "message_delta", "delta": stop, "usage": body.get("usage")}, {"type": "message_stop"}]
        return (event(one, named=True) for one in events)


class _Events(Assembler):
    """Joins the events of a message."""

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._inputs: dict[int, str] = {}

    def add(self, event: Json) -> Piece:
        match event.get("type"):
            case "content_block_delta":
                return self._add_delta(event["index"], event["delta"])
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return Piece.CALL if event["content_block"]["type"] == "tool_use" else Piece.OTHER
            case "message_start":
                self._message = event["message"]
                self._blocks = dict(enumerate(self._message.get("content") or ()))
            case "message_delta":
                usage = (self._message.get("usage") or {}) | present(event.get("usage") or {})
                self._message |= event["delta"] | {"usage": usage}
                return Piece.CLOSING
            case "message_stop":
                return Piece.END
            case "error":
                return Piece.ERROR
        return Piece.OTHER

    def body(self) -> Json:
        for index, text in self._inputs.items():
            self._blocks[index]["input"] = arguments_in(text)
        return self._message | {"content": list(self._blocks.values())}

    def _add_delta(self, index: int, delta: Json) -> Piece:
        block = self._blocks[index]
        for name, new in delta.items():
            if name == "partial_json":
                self._inputs[index] = self._inputs.get(index, "") + new
            elif name == "citation":
                block["citations"] = [*(block.get("citations") or ()), new]
            elif name != "type":
                block[name] = (block.get(name) or "") + new if isinstance(new, str) else new
        self.characters += len(delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
        return Piece.CALL if block["type"] == "tool_use" else Piece.TEXT


def _choice(blocks: list[Json]) -> Choice:
    return Choice(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        [Asked(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"],
        "\n\n".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
    )


def _block_events(block: Json) -> Iterator[Json]:
    fields = [name for name in _STREAMED_FIELDS.get(block["type"], ()) if name in block]
    empty: Json = dict.fromkeys(fields, "")
    deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
    if block["type"].endswith("tool_use"):
        text = given if isinstance(given := block["input"], str) else dumps(given)
        empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    yield {"type": "content_block_start", "content_block": block | empty}
    yield from ({"type": "content_block_delta", "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop"}
