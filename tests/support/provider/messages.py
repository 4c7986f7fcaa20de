"""Anthropic's messages, also at Vertex AI's paths."""

import hashlib
import json
import re
import uuid

from tests.support.provider.script import HttpError, fragments, named_event, words

_PARAMETERS = {
    *("model", "messages", "max_tokens", "system", "stream", "stop_sequences", "temperature", "top_p", "top_k"),
    *("tools", "tool_choice", "thinking", "metadata", "cache_control", "output_config", "service_tier", "speed"),
    *("inference_geo", "context_management", "anthropic_version"),
}
_BLOCKS = {
    *("text", "image", "document", "search_result", "thinking", "redacted_thinking", "tool_use", "tool_result"),
    *("server_tool_use", "web_search_tool_result"),
}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class AnthropicMessages:
    """Every model here binds its thinking to the conversation, as Claude does from version 5.1."""

    name = "messages"
    path = r"/v1/messages|.*/publishers/anthropic/models/(?P<model>[^:]+):(?:rawPredict|streamRawPredict)"

    def messages(self, request):
        return request.body["messages"]

    def max_output(self, request):
        return request.body["max_tokens"]

    def tier(self, request):
        return request.body.get("speed") or "standard"

    def problems(self, request):
        body = request.body
        yield from (f"{name}: extra inputs are not permitted" for name in body.keys() - _PARAMETERS)
        yield from (f"{name}: field required" for name in {"messages", "max_tokens"} - body.keys())
        for position, tool in enumerate(body.get("tools") or ()):
            if "name" not in tool:
                yield f"tools.{position}.name: field required"
        thinking = body.get("thinking") or {}
        if thinking.get("type") == "enabled" and (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
            yield "Thinking may not be enabled when tool_choice forces tool use."
        if "block_binding" in thinking and _BINDING_BETA not in request.headers.get("anthropic-beta", ""):
            yield "thinking.block_binding: extra inputs are not permitted"
        yield from _content_problems(body["messages"])
        yield from _pairing_problems(body["messages"])
        drops = (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior") == "drop_block"
        yield from _signature_problems(body, drops)

    def overflow(self, tokens, window):
        return HttpError(400, f"prompt is too long: {tokens} tokens > {window} maximum")

    def error(self, error):
        kind = error.code or _ERRORS.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": error.message}}

    def whole(self, request, reply):
        blocks = [{"type": "text", "text": reply.text}] if reply.text else []
        if reply.reasoning:
            signature = _sign(reply.reasoning, request.body)
            blocks.insert(0, {"type": "thinking", "thinking": reply.reasoning, "signature": signature})
        for call in reply.tool_calls:
            arguments = call.get("raw") or call["args"]
            if reply.finish == "length" and not request.streamed and isinstance(arguments, str):
                arguments = {}
            own = call.get("id") or f"toolu_{uuid.uuid4().hex}"
            blocks.append({"type": "tool_use", "id": own, "name": call["name"], "input": arguments})
        finish = reply.finish or ("tool_use" if reply.tool_calls else "end_turn")
        return {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": blocks,
            "stop_reason": _STOP_REASONS.get(finish, finish),
            "stop_sequence": None,
            "usage": _usage(request, reply) if reply.tokens else {"input_tokens": 0, "output_tokens": 0},
        }

    def events(self, request, reply):
        events = list(_events(self.whole(request, reply)))[: -2 if reply.breaks_off or reply.error else None]
        return [named_event(event) for event in events + ([self.error(reply.error)] if reply.error else [])]


def _usage(request, reply):
    tokens = reply.tokens
    written = {"ephemeral_5m_input_tokens": tokens.written, "ephemeral_1h_input_tokens": tokens.written_for_long}
    searches = {"web_search_requests": tokens.searches, "web_fetch_requests": 0}
    extra = tokens.compaction and {"input_tokens": tokens.compaction.input, "output_tokens": tokens.compaction.output}
    return {
        "input_tokens": tokens.input - tokens.cached - sum(written.values()),
        "cache_read_input_tokens": tokens.cached,
        "cache_creation_input_tokens": sum(written.values()),
        "cache_creation": written,
        "output_tokens": tokens.output,
        "service_tier": "standard",
        "inference_geo": request.body.get("inference_geo") or "global",
        **({"speed": reply.tier} if "speed" in request.body else {}),
        **({"server_tool_use": searches} if tokens.searches else {}),
        **({"iterations": [{"type": "compaction", **extra}]} if extra else {}),
    }


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _content_problems(messages):
    for position, message in enumerate(messages):
        if not message["content"] and (message["role"], position) != ("assistant", len(messages) - 1):
            yield f"messages.{position}: all messages must have non-empty content"
        for block in _blocks(message["content"] or []):
            if block["type"] not in _BLOCKS:
                yield f"messages.{position}: input tag '{block['type']}' does not match any of the expected tags"
            if block["type"] == "text" and not block["text"].strip():
                yield f"messages.{position}: text content blocks must be non-empty"
            if block["type"] == "tool_use" and not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
                yield f"messages.{position}: tool_use.id should match pattern '^[a-zA-Z0-9_-]+$'"


def _pairing_problems(messages):
    """The results of a turn's calls come first in the next turn. Adjacent messages of one role are one turn."""
    asked, seen = set(), set()
    for position, message in enumerate(messages):
        for block in _blocks(message["content"]):
            if block["type"] == "tool_result":
                if block["tool_use_id"] not in asked:
                    yield f"messages.{position}: unexpected tool_use_id found in tool_result blocks"
                asked.discard(block["tool_use_id"])
            elif asked and (message["role"] == "user" or messages[position - 1]["role"] == "user"):
                yield f"messages.{position}: each tool_use needs its tool_result in the next message"
        for call in (block["id"] for block in _blocks(message["content"]) if block["type"] == "tool_use"):
            if call in seen:
                yield f"messages.{position}: tool_use ids must be unique"
            asked.add(call)
            seen.add(call)
    if asked:
        yield "the last tool_use has no tool_result"


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _bound(block):
    """The part of a block or a tool that later thinking is bound to. A cache marker may move."""
    block = {name: value for name, value in block.items() if name != "cache_control" and value not in (None, False)}
    if block.get("type") == "tool_result":
        block["content"] = [_bound(part) for part in _blocks(block.get("content", []))]
    return block


def _prefixes(body):
    """Yield each thinking block's place, the block, a digest of all else before it, and the thinking before it."""
    before = [[_bound(one) for one in _blocks(body.get(name) or [])] for name in ("system", "tools")]
    previous = ""
    for position, message in enumerate(body["messages"]):
        for index, block in enumerate(_blocks(message["content"])):
            if block["type"] == "thinking":
                yield f"messages.{position}.content.{index}", block, _digest(before), previous
                previous = _digest(block["thinking"])
            else:
                before.append([message["role"], _bound(block)])


def _sign(thinking, body):
    reply = {"role": "assistant", "content": [{"type": "thinking", "thinking": thinking}]}
    *_, (_, _, prefix, previous) = _prefixes(body | {"messages": [*body["messages"], reply]})
    return f"{_digest(thinking)}.{prefix}.{previous}"


def _signature_problems(body, drops):
    """The oldest thinking blocks may be left out, and so may the newest, but none between two that stay."""
    for place, block, prefix, previous in _prefixes(body):
        own, _, binding = (block.get("signature") or "").partition(".")
        invalid = f"{place}: Invalid `signature` in `thinking` block"
        if own != _digest(block["thinking"]):
            yield invalid
        elif not drops and not binding.startswith(f"{prefix}.{previous}"):
            yield (
                f"{invalid}. The block is bound to a different conversation. Remove the block, or set "
                '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block". That setting requires the '
                f"`{_BINDING_BETA}` value in the `anthropic-beta` header."
            )


def _events(message):
    """Only the first event has the speed, the region and the cache writes by duration, and the last the searches."""
    usage = message["usage"]
    first = {name: value for name, value in usage.items() if name != "server_tool_use"} | {"output_tokens": 1}
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None, "usage": first}}
    for index, block in enumerate(message["content"]):
        empty, deltas = _pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    last = {name: value for name, value in usage.items() if name.endswith(("_tokens", "_use", "iterations"))}
    yield {"type": "message_delta", "delta": end, "usage": last}
    yield {"type": "message_stop"}


def _pieces(block):
    """What a block starts without, and the deltas that fill it."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": word} for word in words(block["text"])]
    if block["type"] == "tool_use":
        parts = fragments(block["input"] if isinstance(block["input"], str) else json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
    deltas = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]
