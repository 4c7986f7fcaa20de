"""OpenAI's Responses API, also at Azure's paths."""

import uuid

from tests.support.provider.chat_completions import OpenAIFormat
from tests.support.provider.script import HttpError, arguments_of, fragments, named_event, words

_PARAMETERS = {
    *("model", "input", "instructions", "stream", "stream_options", "temperature", "top_p", "top_logprobs", "user"),
    *("max_output_tokens", "max_tool_calls", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning"),
    *("include", "store", "previous_response_id", "truncation", "service_tier", "metadata", "context_management"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier"),
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class Responses(OpenAIFormat):
    """Remembers what it has answered, as OpenAI does, to check the items that come back."""

    name = "responses"
    path = f"{OpenAIFormat.root}/responses"

    def __init__(self):
        self._conversations = {}
        self._stored_reasoning = set()
        self._reasoning_before = {}

    def messages(self, request):
        given = request.body.get("input", [])
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return self._conversations.get(request.body.get("previous_response_id"), []) + items

    def max_output(self, request):
        return request.body.get("max_output_tokens")

    def problems(self, request):
        yield from (f"Unknown parameter: '{name}'." for name in sorted(request.body.keys() - _PARAMETERS))
        if (previous := request.body.get("previous_response_id")) and previous not in self._conversations:
            yield f"Previous response with id '{previous}' not found."
        for position, tool in enumerate(request.body.get("tools") or ()):
            if tool.get("type") == "function" and "name" not in tool:
                yield f"Missing required parameter: 'tools[{position}].name'."
        items = self.messages(request)
        yield from _pairing_problems(items)
        ids = [item.get("id") for item in items]
        for position, (item, own) in enumerate(zip(items, ids, strict=True)):
            kind = item.get("type", "message")
            if own and own in ids[:position]:
                yield f"Duplicate item found with id {own}. Remove duplicate items from your input and try again."
            if (needed := self._reasoning_before.get(own)) and needed not in ids[:position]:
                yield f"Item '{own}' of type '{kind}' was provided without its required 'reasoning' item: '{needed}'."
            if kind != "reasoning" or item.get("encrypted_content") == f"sealed-{own}":
                continue
            if item.get("encrypted_content"):
                yield f"The encrypted content for item {own} could not be verified."
            elif own not in self._stored_reasoning:
                yield f"Item with id '{own}' not found. Items are not persisted when `store` is set to false."
            elif self._reasoning_before.get([*ids, None][position + 1]) != own:
                yield f"Item '{own}' of type 'reasoning' was provided without its required following item."

    def overflow(self, tokens, window):
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return HttpError(400, message, "context_length_exceeded")

    def whole(self, request, reply):
        body, status = request.body, "incomplete" if reply.finish in _INCOMPLETE else "completed"
        output = list(_output(reply, status, sealed="reasoning.encrypted_content" in (body.get("include") or ())))
        response = {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 0,
            "model": request.model,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": _INCOMPLETE[reply.finish]} if status == "incomplete" else None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools", []),
            "text": body.get("text", {"format": {"type": "text"}}),
            "service_tier": reply.tier,
            "usage": reply.tokens and _usage(reply.tokens),
        }
        if body.get("store") is not False:
            self._conversations[response["id"]] = self.messages(request) + output
            if reply.reasoning:
                self._stored_reasoning.add(output[0]["id"])
                self._reasoning_before |= {item["id"]: output[0]["id"] for item in output[1:]}
        return response

    def events(self, request, reply):
        response = self.whole(request, reply)
        opening = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        events = [{"type": f"response.{step}", "response": opening} for step in ("created", "in_progress")]
        for index, item in enumerate(response["output"]):
            events += [event | {"output_index": index} for event in _item_events(item)]
        if reply.error:
            error = self.error(reply.error)["error"]
            failure = {"code": error["code"] or error["type"], "message": error["message"]}
            events.append({"type": "error", "error": error | failure})
            events.append({"type": "response.failed", "response": opening | {"status": "failed", "error": failure}})
        elif not reply.breaks_off:
            events.append({"type": f"response.{response['status']}", "response": response})
        return [named_event(event | {"sequence_number": number}) for number, event in enumerate(events)]


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _pairing_problems(items):
    calls, outputs = (
        {item["call_id"] for item in items if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    yield from (f"No tool output found for function call {call}." for call in calls - outputs)
    yield from (f"No tool call found for function call output with call_id {call}." for call in outputs - calls)


def _usage(tokens):
    written = {"ttl_30m_tokens": tokens.written, "ttl_12h_tokens": tokens.written_for_long}
    writes = {"cache_write_tokens": sum(written.values()), "cache_write_tokens_details": written}
    return {
        "input_tokens": tokens.input,
        "input_tokens_details": {"cached_tokens": tokens.cached, **writes},
        "output_tokens": tokens.output,
        "output_tokens_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": tokens.total,
    }


def _output(reply, status, sealed):
    if reply.reasoning:
        own = _new_id("rs")
        item = {"type": "reasoning", "id": own, "summary": [{"type": "summary_text", "text": reply.reasoning}]}
        yield item | ({"encrypted_content": f"sealed-{own}"} if sealed else {})
    for _ in range(reply.tokens.searches if reply.tokens else 0):
        action = {"type": "search", "query": "news"}
        yield {"type": "web_search_call", "id": _new_id("ws"), "status": "completed", "action": action}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield {"type": "message", "id": _new_id("msg"), "role": "assistant", "status": status, "content": content}
    for call in reply.tool_calls:
        ids = {"id": _new_id("fc"), "call_id": call.get("id") or _new_id("call")}
        yield {"type": "function_call", **ids, "name": call["name"], "arguments": arguments_of(call), "status": status}


def _item_events(item):
    empty = {"message": {"content": []}, "reasoning": {"summary": []}, "function_call": {"arguments": ""}}
    yield {"type": "response.output_item.added", "item": item | empty.get(item["type"], {})}
    at = {"item_id": item["id"]}
    if item["type"] == "function_call":
        kind = "response.function_call_arguments"
        yield from ({"type": f"{kind}.delta", "delta": piece, **at} for piece in fragments(item["arguments"]))
        yield {"type": f"{kind}.done", "arguments": item["arguments"], "name": item["name"], **at}
    elif item["type"] == "message":
        at |= {"content_index": 0, "logprobs": []}
        yield from _text_events(item["content"][0], "content_part", "output_text", at)
    elif item["type"] == "reasoning":
        at |= {"summary_index": 0}
        yield from _text_events(item["summary"][0], "reasoning_summary_part", "reasoning_summary_text", at)
    yield {"type": "response.output_item.done", "item": item}


def _text_events(part, part_kind, text_kind, at):
    yield {"type": f"response.{part_kind}.added", "part": part | {"text": ""}, **at}
    yield from ({"type": f"response.{text_kind}.delta", "delta": word, **at} for word in words(part["text"]))
    yield {"type": f"response.{text_kind}.done", "text": part["text"], **at}
    yield {"type": f"response.{part_kind}.done", "part": part, **at}
