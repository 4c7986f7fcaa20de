"""Gemini's generateContent, on Google's own API and on Vertex AI."""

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
    counts,
    counts_of,
    dumps,
    event,
    has_only,
    pairs,
    present,
    prompt,
)

_PLAIN = {"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"}


class GenerateContent(Format):
    """POST /models/NAME:generateContent, and :streamGenerateContent."""

    provider = "google_genai"
    conversation = ("systemInstruction", "contents")

    def text_delta(self, event: Json) -> TextDelta | None:
        """Each event's usage is the total so far."""
        (candidate,) = event["candidates"]
        (part,) = (content := candidate["content"])["parts"]
        if has_only(event, _PLAIN) and has_only(candidate, {"index", "content"}) and has_only(part, {"text"}):
            head = event.get("responseId"), event.get("modelVersion"), "usageMetadata" in event
            return TextDelta(part, "text", (head, candidate.get("index"), content.get("role")))
        return None

    def options(self, request: Json) -> Json:
        config = given if isinstance(given := request.get("generationConfig"), dict) else {}
        named = {
            "max_output_tokens": config.get("maxOutputTokens"),
            "n": config.get("candidateCount"),
            "response_format": config.get("responseSchema") or config.get("responseJsonSchema"),
            "service_tier": request.get("serviceTier"),
        }
        return super().options(request) | present(named)

    def unguardable(self, body: Json) -> tuple[Stage, str] | None:
        calls = (part.get("functionCall", {}) for one in body.get("candidates", ()) for part in _parts(one))
        return ("arguments", "a call that comes in parts") if any("partialArgs" in call for call in calls) else None

    def from_user(self, content: Any) -> Json:
        blocks = content if isinstance(content, list) else [content]
        parts = [{"text": one} if isinstance(one, str) else one for one in blocks]
        return {"role": "user", "parts": [{"text": one["text"]} if "text" in one else one for one in parts]}

    def messages(self, item: Any) -> list[BaseMessage]:
        role, parts = item.get("role", "user"), item.get("content", item)["parts"]
        if role == "model":
            return [_choice(parts)._replace(thought="").message()]
        answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
        results: list[BaseMessage] = [
            ToolMessage(dumps(one.get("response")), name=one.get("name"), tool_call_id=one.get("id") or "")
            for one in answers
        ]
        rest = [_block(part) for part in parts if "functionResponse" not in part]
        return results + ([prompt(role, rest)] if rest else [])

    def choices(self, body: Json) -> list[Choice]:
        if "usageMetadata" not in body and "promptFeedback" not in body and "candidates" not in body:
            raise ValueError("this is no reply of Gemini's")
        return [_choice(_parts(candidate)) for candidate in body.get("candidates", ())]

    def metadata(self, body: Json, index: int) -> Json:
        candidates, usage = body.get("candidates"), body.get("usageMetadata") or {}
        return {
            "id": body.get("responseId"),
            "model_name": body.get("modelVersion"),
            "finish_reason": candidates[index].get("finishReason") if candidates else None,
            "prompt_feedback": body.get("promptFeedback"),
            "service_tier": usage.get("serviceTier"),
        }

    def usage(self, body: Json) -> Json | None:
        if not (usage := body.get("usageMetadata")):
            return None
        asked, cached = usage.get("promptTokenCount") or 0, usage.get("cachedContentTokenCount") or 0
        thoughts = usage.get("thoughtsTokenCount") or 0
        return counts(
            asked + (usage.get("toolUsePromptTokenCount") or 0),
            (usage.get("candidatesTokenCount") or 0) + thoughts,
            usage.get("totalTokenCount"),
            # With grounding, Gemini can report more cached tokens than the prompt has.
            {"cache_read": cached if cached <= asked else 0},
            {"reasoning": thoughts or None},
        )

    def blank(self, replies: Sequence[AIMessage]) -> Json:
        candidates = [
            {"index": index, "finishReason": reply.response_metadata.get("finish_reason")}
            for index, reply in enumerate(replies)
        ]
        names, said = ("promptTokenCount", "candidatesTokenCount", "totalTokenCount"), replies[0].response_metadata
        usage = dict(zip(names, counts_of(replies[0]), strict=True))
        head = {"responseId": said.get("id"), "modelVersion": said.get("model_name")}
        return head | {"candidates": candidates, "usageMetadata": usage}

    def write(self, body: Json, index: int, old: Choice, new: Choice) -> None:
        candidate = body["candidates"][index]
        candidate.pop("logprobsResult", None)
        parts = candidate.setdefault("content", {"role": "model"}).setdefault("parts", [])
        if new.thought != old.thought:
            parts[:] = [part for part in parts if not part.get("thought")]
        if new.text != old.text:
            candidate.pop("groundingMetadata", None)
            if not (texts := [part for part in parts if "text" in part and not part.get("thought")]):
                parts += (texts := [{}])
            for part in texts:
                part["text"] = new.text if part is texts[0] else ""
        places = [part["functionCall"] for part in parts if "functionCall" in part]
        for number, (was, call) in enumerate(pairs(old, new)):
            if was is None:
                parts.append({"functionCall": present({"id": call.id, "name": call.name, "args": call.arguments})})
            elif was != call:
                places[number]["args"] = call.arguments

    def assembler(self, request: Json) -> Assembler:
        return _Chunks(request)

    def events(self, body: Json, request: Json) -> Iterator[bytes]:
        yield event(body)


class _Chunks(Assembler):
    """Joins the chunks of a reply. Each has the form of a whole one, and the usage so far."""

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._head: Json = {}
        self._candidates: dict[int, Json] = {}

    def add(self, event: Json) -> Piece:
        if event.get("error"):
            return Piece.ERROR
        piece = Piece.OTHER
        for candidate in event.pop("candidates", ()):
            whole = self._candidates.setdefault(candidate.get("index", 0), {"content": {"role": "model", "parts": []}})
            whole |= {name: one for name, one in candidate.items() if name != "content"}
            parts = whole["content"]["parts"]
            for part in _parts(candidate):
                piece = Piece.CALL if piece is Piece.CALL or "functionCall" in part else Piece.TEXT
                self.characters += len(part.get("text", ""))
                if parts and "text" in part and part.keys() == parts[-1].keys() <= {"text", "thought"}:
                    parts[-1]["text"] += part["text"]
                else:
                    parts.append(part)
        self._head |= event
        finished = sum("finishReason" in one for one in self._candidates.values())
        wanted = (self.request.get("generationConfig") or {}).get("candidateCount") or 1
        return Piece.CLOSING if finished >= wanted else piece

    def body(self) -> Json:
        return self._head | ({"candidates": list(self._candidates.values())} if self._candidates else {})


def _parts(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def _block(part: Json) -> Json:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if data := part.get("inlineData"):
        kind = data.get("mimeType") or data.get("mime_type") or ""
        return {"type": "image" if kind.startswith("image/") else "file", "mime_type": kind, "base64": data["data"]}
    return {"type": "file" if "fileData" in part else "non_standard", "value": part}


def _choice(parts: list[Json]) -> Choice:
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    return Choice(
        "".join(part.get("text", "") for part in parts if not part.get("thought")),
        [Asked(call.get("id"), call.get("name", ""), call.get("args") or {}) for call in calls],
        "".join(part.get("text", "") for part in parts if part.get("thought")),
    )
