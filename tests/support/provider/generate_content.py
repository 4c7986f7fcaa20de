"""Gemini's generateContent, also at Vertex AI's paths."""

import base64
import json
import re
import uuid

from tests.support.provider.script import HttpError, words

_PARAMETERS = {
    *("contents", "systemInstruction", "generationConfig", "tools", "toolConfig", "safetySettings", "cachedContent"),
    *("serviceTier", "labels"),
}
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
    529: "UNAVAILABLE",
}
_FINISH_REASONS = {None: "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}
_SIGNATURE = base64.b64encode(b"signed by the model..").decode()
_UNCHECKED = "skip_thought_signature_validator"
_SIGNATURES = {_SIGNATURE, _UNCHECKED, base64.b64encode(_UNCHECKED.encode()).decode()}


class GeminiFormat:
    """What Gemini's endpoints share."""

    root = r"(?:/v1\w*|.*/publishers/google)/models/(?P<model>[^:]+)"

    def error(self, error):
        status = error.code or _STATUSES.get(error.status, "INTERNAL")
        return {"error": {"code": error.status, "message": error.message, "status": status}}


class GenerateContent(GeminiFormat):
    """Every model here signs its function calls. All but Gemini 1 and 2 demand the current turn's signatures back."""

    name = "generate_content"
    path = f"{GeminiFormat.root}:(?:generateContent|streamGenerateContent)"

    def messages(self, request):
        return request.body["contents"]

    def max_output(self, request):
        return request.body.get("generationConfig", {}).get("maxOutputTokens")

    def tier(self, request):
        return request.body.get("serviceTier") or "standard"

    def problems(self, request):
        for name in request.body.keys() - _PARAMETERS:
            yield f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
        contents = request.body.get("contents") or []
        if not contents or not all(content.get("parts") for content in contents):
            yield "contents.parts must not be empty."
        yield from _pairing_problems(contents)
        yield from _signature_problems(contents, required=not re.match(r"gemini-[12]\.", request.model))

    def overflow(self, tokens, window):
        message = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
        return HttpError(400, message)

    def whole(self, request, reply):
        return _ending(request, reply, _parts(reply, lambda text: [text] if text else []), uuid.uuid4().hex)

    def events(self, request, reply):
        """Each chunk has the usage so far, and the last has the finish reason."""
        parts, own = _parts(reply, words), uuid.uuid4().hex
        finishes = not (reply.breaks_off or reply.error)
        for part in parts[:-1] if finishes else parts:
            chunk = _response(request, {"content": {"role": "model", "parts": [part]}}, own)
            if reply.tokens:
                chunk["usageMetadata"] = dict.fromkeys(["promptTokenCount", "totalTokenCount"], reply.tokens.input)
            yield f"data: {json.dumps(chunk)}"
        if finishes:
            yield f"data: {json.dumps(_ending(request, reply, parts[-1:], own))}"
        elif reply.error:
            yield json.dumps(self.error(reply.error))


def _with(kind, content):
    return [part for part in content["parts"] if kind in part]


def _pairing_problems(contents):
    nothing = {"role": "model", "parts": []}
    for before, content in zip([nothing, *contents], [*contents, nothing], strict=True):
        calls, results = len(_with("functionCall", before)), len(_with("functionResponse", content))
        if _with("functionCall", content) and before.get("role") == "model":
            yield (
                "Please ensure that function call turn comes immediately after a user turn or after a function "
                "response turn."
            )
        if results and not calls:
            yield "Please ensure that function response turn comes immediately after a function call turn."
        if results != calls:
            yield (
                "Please ensure that the number of function response parts is equal to the number of function call "
                "parts of the function call turn."
            )


def _signature_problems(contents, required):
    """The current turn begins at the last user message that is no function's response."""
    starts = (
        at for at, one in enumerate(contents) if one.get("role") != "model" and not _with("functionResponse", one)
    )
    turn = max(starts, default=0)
    for position, content in enumerate(contents):
        if any(part["thoughtSignature"] not in _SIGNATURES for part in _with("thoughtSignature", content)):
            yield "Corrupted thought signature."
        calls = _with("functionCall", content)
        if required and position > turn and calls and "thoughtSignature" not in calls[0]:
            yield (
                "Function call is missing a thought_signature in functionCall parts. Additional data, function call "
                f"`default_api:{calls[0]['functionCall']['name']}` , position {position + 1}."
            )


def _parts(reply, split):
    """Gemini never sends a call whose arguments do not parse."""
    calls = [
        {"functionCall": {"name": one["name"], "args": one["args"]}} for one in reply.tool_calls if "raw" not in one
    ]
    if calls:
        calls[0]["thoughtSignature"] = _SIGNATURE
    thoughts = [{"text": text, "thought": True} for text in split(reply.reasoning)]
    return thoughts + [{"text": text} for text in split(reply.text)] + calls


def _response(request, candidate, own):
    return {"candidates": [candidate | {"index": 0}], "modelVersion": request.model, "responseId": own}


def _ending(request, reply, parts, own):
    finish = reply.finish or ("MALFORMED_FUNCTION_CALL" if any("raw" in one for one in reply.tool_calls) else None)
    candidate = {"finishReason": _FINISH_REASONS.get(finish, finish)}
    if parts:
        candidate["content"] = {"role": "model", "parts": parts}
    if (tokens := reply.tokens) is None:
        return _response(request, candidate, own)
    if tokens.searches:
        candidate["groundingMetadata"] = {"webSearchQueries": [f"query {n}" for n in range(tokens.searches)]}
    modalities = {"TEXT": tokens.input - tokens.audio_input, "AUDIO": tokens.audio_input}
    usage = {
        "promptTokenCount": tokens.input,
        "promptTokensDetails": [{"modality": kind, "tokenCount": n} for kind, n in modalities.items() if n],
        "cachedContentTokenCount": tokens.cached,
        "candidatesTokenCount": tokens.output - tokens.reasoning,
        "thoughtsTokenCount": tokens.reasoning,
        "totalTokenCount": tokens.total,
        "serviceTier": reply.tier,
    }
    return _response(request, candidate, own) | {"usageMetadata": {name: n for name, n in usage.items() if n}}
