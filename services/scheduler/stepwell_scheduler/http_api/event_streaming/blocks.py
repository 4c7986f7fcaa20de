"""One message, or its chunks, as the events of the `messages` channel, which are about its content blocks."""

import json
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk

Data = dict[str, Any]

_ROLES = {"AIMessageChunk": "ai", "ai": "ai", "human": "human", "system": "system", "tool": "tool"}
_GROWING = {"text": "text", "reasoning": "reasoning", "tool_call_chunk": "args", "server_tool_call_chunk": "args"}
"""For each type of block that comes in pieces, the field that they add to."""
_CALLS = ("tool_call", "tool_call_chunk", "invalid_tool_call")


class MessageEvents:
    """Follows one message from its first piece, and gives the data of each event about it."""

    def __init__(self, first: Data) -> None:
        self.id: str = first["id"]
        self.is_open = False
        self._start = {"event": "message-start", "role": _ROLES.get(first["type"], "ai"), "id": self.id}
        if call_id := first.get("tool_call_id"):
            self._start["tool_call_id"] = call_id
        self._blocks: list[Data] = []
        self._texts: list[list[str]] = []
        self._indexes: dict[tuple[str, Any], int] = {}
        self._usage: Data = {}
        self._metadata: Data = {}

    def add(self, message: Data) -> Iterator[Data]:
        """Takes a chunk, or the whole message."""
        is_chunk, blocks = message["type"] == "AIMessageChunk", _blocks_of(message)
        self._metadata |= message.get("response_metadata") or {}
        for name, count in (message.get("usage_metadata") or {}).items():
            self._usage[name] = self._usage.get(name, 0) + count if isinstance(count, int) else count
        # A provider may send a reply's usage after its last chunk.
        if not self.is_open and (blocks or not self._blocks):
            yield from self._open()
        for number, block in enumerate(blocks):
            yield from self._add_block(block, block.get("index") if is_chunk else number)
        if not is_chunk or message.get("chunk_position") == "last":
            yield from self.finish()

    def finish(self) -> Iterator[Data]:
        if self.is_open:
            for index in range(len(self._blocks)):
                yield {"event": "content-block-finish", "index": index, "content": _finished(self._joined(index))}
            self.is_open = False
            usage = {"usage": dict(self._usage)} if self._usage else {}
            yield {"event": "message-finish", "metadata": dict(self._metadata), **usage}

    def withdraw(self) -> Iterator[Data]:
        """Leave the message empty. To start it again is the one way that the protocol has."""
        error = {"event": "error", "code": "retracted", "message": "this reply was cut off, and is withdrawn"}
        yield from [error] * self.is_open + [self._start, error]
        self.is_open = False

    def _open(self) -> Iterator[Data]:
        self.is_open = True
        yield self._start
        for index in range(len(self._blocks)):
            yield {"event": "content-block-start", "index": index, "content": self._joined(index)}

    def _add_block(self, block: Data, position: Any) -> Iterator[Data]:
        kind, field = block["type"], _GROWING.get(block["type"], "")
        text = block.get(field) or ""
        rest = {name: one for name, one in block.items() if name not in (field, "index") and one not in (None, "")}
        # Text with no index goes on where the last left off. Anything else with none is complete.
        key = kind, (len(self._blocks) if position is None and kind not in ("text", "reasoning") else position)
        if (index := self._indexes.get(key)) is None:
            self._indexes[key] = index = len(self._blocks)
            self._blocks.append(rest)
            self._texts.append([])
            yield {"event": "content-block-start", "index": index, "content": self._joined(index)}
        elif changed := {name: one for name, one in rest.items() if one != self._blocks[index].get(name)}:
            changed = {name: _merged(self._blocks[index].get(name), one) for name, one in changed.items()}
            self._blocks[index] |= changed
            delta = {"type": "block-delta", "fields": {"type": kind, **changed}}
            yield {"event": "content-block-delta", "index": index, "delta": delta}
        if text:
            self._texts[index].append(text)
            yield {"event": "content-block-delta", "index": index, **_delta(kind, field, text)}

    def _joined(self, index: int) -> Data:
        field = _GROWING.get((block := self._blocks[index])["type"])
        return block | ({field: "".join(self._texts[index])} if field else {})


def _blocks_of(message: Data) -> list[Data]:
    """Give a message's content and its calls as LangChain's standard blocks, whichever provider wrote them."""
    is_chunk, content = message["type"] == "AIMessageChunk", message.get("content") or ""
    blocks: list[Any] = [{"type": "text", "text": content}] if content else []
    if not isinstance(content, str):
        content = [one for one in content if not _repeats_a_call(one, message)]
    if not isinstance(content, str) or message.get("additional_kwargs"):
        fields = {name: message.get(name) or {} for name in ("additional_kwargs", "response_metadata")}
        try:
            blocks = (AIMessageChunk if is_chunk else AIMessage)(content=content, **fields).content_blocks
        except (ValueError, LookupError, TypeError, AttributeError):
            # A node may write anything under a provider's name.
            blocks = [{"type": "non_standard", "value": {"content": content}}]
    blocks = [one for one in blocks if one["type"] not in _CALLS]
    kinds = ["tool_call_chunk"] if is_chunk else ["tool_call", "invalid_tool_call"]
    return blocks + [call | {"type": kind} for kind in kinds for call in message.get(f"{kind}s") or ()]


def _repeats_a_call(block: Any, message: Data) -> bool:
    """Anthropic's content has each call too. Only the index tells a piece of one from that of a server's tool."""
    match block:
        case {"type": "tool_use"}:
            return True
        case {"type": "input_json_delta", "index": index}:
            return any(one.get("index") == index for one in message.get("tool_call_chunks") or ())
    return False


def _merged(earlier: Any, later: Any) -> Any:
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + later
    return earlier | later if isinstance(earlier, dict) and isinstance(later, dict) else later


def _delta(kind: str, field: str, text: str) -> Data:
    if field != "args":
        return {"delta": {"type": f"{kind}-delta", field: text}}
    # `@langchain/react` 1.1 does not know this delta, and reads `content`.
    return {"delta": {"type": "tool-call-delta", "args": text}, "content": {"type": kind, "args": text}}


def _finished(block: Data) -> Data:
    if not block["type"].endswith("tool_call_chunk"):
        return block
    block = {"id": None, "name": None} | block
    try:
        if isinstance(args := json.loads(block["args"] or "{}"), dict):
            return block | {"type": block["type"].removesuffix("_chunk"), "args": args}
    except (ValueError, RecursionError):
        pass
    return block | {"type": "invalid_tool_call", "error": "the arguments are not a JSON object"}
