"""OpenAI's chat completions, which Azure and the compatible servers speak too."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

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
    event,
    has_only,
    pairs,
    present,
    prompt,
)
from stepwell_scheduler.engine.sdks.formats.openai_usage import usage_in

_THOUGHTS = ("reasoning_content", "reasoning")
_LABELS = frozenset({"id", "role", "type", "format", "finish_reason", "native_finish_reason"})
"""Some servers repeat these in every chunk."""
_PLAIN = {"id", "object", "created", "model", "service_tier", "system_fingerprint", "obfuscation", "choices"}


class ChatCompletions(Format):
    """POST /chat/completions."""

    provider = "openai"
    conversation = ("messages",)

    def text_delta(self, event: Json) -> TextDelta | None:
        (choice,) = event["choices"]
        delta = choice["delta"]
        if has_only(event, _PLAIN) and has_only(choice, {"index", "delta"}) and has_only(delta, {"role", "content"}):
            head = event.get("id"), event.get("model"), event.get("service_tier"), event.get("system_fingerprint")
            return TextDelta(delta, "content", (head, choice.get("index"), delta.get("role")))
        return None

    def asking_for_usage(self, request: Json) -> Json | None:
        options = request.get("stream_options") or {}
        if not isinstance(options, dict) or options.get("include_usage"):
            return None
        return request | {"stream_options": options | {"include_usage": True}}

    def unguardable(self, body: Json) -> tuple[Stage, str] | None:
        return ("output", "audio") if any(choice["message"].get("audio") for choice in body["choices"]) else None

    def messages(self, item: Any) -> list[BaseMessage]:
        if item["role"] == "assistant":
            return [_choice(item)._replace(thought="").message()]
        if item["role"] == "tool":
            return [ToolMessage(item["content"], tool_call_id=item["tool_call_id"])]
        return [prompt(item["role"], item["content"])]

    def choices(self, body: Json) -> list[Choice]:
        return [_choice(choice["message"]) for choice in body["choices"]]

    def metadata(self, body: Json, index: int) -> Json:
        choice = body["choices"][index] if body["choices"] else {}
        return {
            "id": body.get("id"),
            "model_name": body.get("model"),
            "service_tier": body.get("service_tier"),
            "token_usage": body.get("usage"),
            "finish_reason": choice.get("finish_reason"),
            # A reply with no text has null or "", as its server likes, and a graph may keep either in its state.
            "empty_content": "" if choice and choice["message"].get("content") == "" else None,
        }

    def usage(self, body: Json) -> Json | None:
        return usage_in(body, "prompt", "completion")

    def blank(self, replies: Sequence[AIMessage]) -> Json:
        said = replies[0].response_metadata
        choices = [
            {
                "index": index,
                "message": {"role": "assistant", "content": reply.response_metadata.get("empty_content")},
                "finish_reason": reply.response_metadata.get("finish_reason"),
            }
            for index, reply in enumerate(replies)
        ]
        usage = dict(zip(("prompt_tokens", "completion_tokens", "total_tokens"), counts_of(replies[0]), strict=True))
        head = {"id": said.get("id", ""), "object": "chat.completion", "created": 0, "model": said.get("model_name")}
        return head | {"choices": choices, "usage": said.get("token_usage") or usage}

    def write(self, body: Json, index: int, old: Choice, new: Choice) -> None:
        choice = body["choices"][index]
        message, choice["logprobs"] = choice["message"], None
        if new.text != old.text:
            message.pop("annotations", None)
            message["content"] = new.text
        if new.refusal != old.refusal:
            message["refusal"] = new.refusal
        if new.thought != old.thought:
            for name in (*_THOUGHTS, "reasoning_details"):
                message.pop(name, None)
            message |= {"reasoning_content": new.thought} if new.thought else {}
            if isinstance(message.get("content"), list):
                message["content"] = new.text
        places = _call_places(message)
        for number, (was, call) in enumerate(pairs(old, new)):
            if was is None:
                function = {"name": call.name, "arguments": call.text}
                message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
            elif was != call:
                place = places[number][1]
                place |= {"input": call.arguments["input"]} if "input" in place else {"arguments": call.text}

    def assembler(self, request: Json) -> Assembler:
        return _Chunks(request)

    def events(self, body: Json, request: Json) -> Iterator[bytes]:
        head = {name: one for name, one in body.items() if name != "usage"} | {"object": "chat.completion.chunk"}
        for choice in body["choices"]:
            delta, place = present(choice["message"]), {"index": choice.get("index", 0), "finish_reason": None}
            calls = delta.pop("tool_calls", ())
            for one in (delta, *({"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls))):
                yield event(head | {"choices": [place | {"delta": one}]})
            rest = {name: one for name, one in choice.items() if name != "message"}
            yield event(head | {"choices": [place | rest | {"delta": {}}]})
        if body.get("usage") and self.asking_for_usage(request) is None:
            yield event(head | {"choices": [], "usage": body["usage"]})
        yield b"data: [DONE]\n\n"


class _Chunks(Assembler):
    """Joins the chunks of a chat completion."""

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._head: Json = {}
        self._choices: dict[int, Json] = {}

    def add(self, event: Json) -> Piece:
        if event.get("error"):
            return Piece.ERROR
        choices = event.pop("choices", None)
        self._head |= {name: one for name, one in event.items() if one or name not in self._head}
        if not choices:
            return Piece.USAGE if event.get("usage") else Piece.OTHER
        piece = Piece.OTHER
        for choice in choices:
            delta = choice.pop("delta", None) or {}
            whole = self._choices.setdefault(choice.get("index", 0), {"message": {"content": None}})
            if delta.get("tool_calls") or delta.get("function_call"):
                piece = Piece.CALL
                self.characters += sum(len(place.get("arguments") or "") for _, place in _call_places(delta))
            if said := sum(len(delta.get(name) or "") for name in ("content", "refusal", *_THOUGHTS)):
                piece = piece if piece is Piece.CALL else Piece.TEXT
                self.characters += said
            _join(whole["message"], delta)
            _join(whole, choice)
        finished = sum(bool(one.get("finish_reason")) for one in self._choices.values())
        return Piece.CLOSING if finished >= (self.request.get("n") or 1) else piece

    def body(self) -> Json:
        choices = [choice for _, choice in sorted(self._choices.items())]
        return self._head | {"object": "chat.completion", "choices": choices}


def _join(whole: Json, delta: Json) -> None:
    for name, new in delta.items():
        if not (old := whole.get(name)):
            whole[name] = old if new is None else new
        elif isinstance(new, str) and name not in _LABELS and not (name == "name" and new == old):
            whole[name] = old + new
        elif isinstance(new, dict):
            _join(old, new)
        elif isinstance(new, list):
            for item in new:
                if same := next((one for one in reversed(old) if _continues(one, item)), None):
                    _join(same, item)
                else:
                    old.append(item)


def _continues(earlier: Any, item: Any) -> bool:
    """Some servers give each of several tool calls the index 0, and only its id tells it apart."""
    if not isinstance(item, dict) or item.get("index") is None or item["index"] != earlier.get("index"):
        return False
    return not (item.get("id") and earlier.get("id")) or item["id"] == earlier["id"]


def _call_places(message: Json) -> list[tuple[str | None, Json]]:
    places = [
        (one.get("id"), one.get("function") or one.get("custom") or {}) for one in message.get("tool_calls") or ()
    ]
    return places + ([(None, message["function_call"])] if message.get("function_call") else [])


def _choice(message: Json) -> Choice:
    calls = [
        Asked(id, one["name"], {"input": one["input"]} if "input" in one else arguments_in(one.get("arguments")))
        for id, one in _call_places(message)
    ]
    if not isinstance(text := message.get("content") or "", str):
        text = "".join(part.get("text", "") for part in text)
    thought = next((message[name] for name in _THOUGHTS if message.get(name) and isinstance(message[name], str)), "")
    return Choice(text, calls, thought, message.get("refusal") or "")
