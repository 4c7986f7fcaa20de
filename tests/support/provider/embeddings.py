"""OpenAI's and Gemini's embeddings. Equal texts get equal vectors, and texts that share words get close ones."""

import base64
import struct
import zlib

from tests.support.provider.chat_completions import OpenAIFormat
from tests.support.provider.generate_content import GeminiFormat

_DIMENSIONS = 8


class Embeddings(OpenAIFormat):
    name = "embeddings"
    path = f"{OpenAIFormat.root}/embeddings"

    def problems(self, request):
        known = {"model", "input", "dimensions", "encoding_format", "user"}
        yield from (f"unknown parameter {name}" for name in request.body.keys() - known)
        if not request.body.get("input") or not all(self._inputs(request)):
            yield "'$.input' is invalid."

    def count(self, request):
        return sum(1 + len(tokens) for tokens in self._inputs(request))

    def whole(self, request, tokens):
        vectors = [_vector(one, request.body.get("dimensions")) for one in self._inputs(request)]
        if request.body.get("encoding_format") == "base64":
            vectors = [base64.b64encode(struct.pack(f"<{len(one)}f", *one)).decode() for one in vectors]
        data = [{"object": "embedding", "index": index, "embedding": one} for index, one in enumerate(vectors)]
        usage = {"prompt_tokens": tokens.input, "total_tokens": tokens.input}
        return {"object": "list", "model": request.model, "data": data, "usage": usage}

    def _inputs(self, request):
        given = request.body["input"]
        inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        return [one.split() if isinstance(one, str) else one for one in inputs]


class EmbedContent(GeminiFormat):
    name = "embed_content"
    path = f"{GeminiFormat.root}:(?:embedContent|batchEmbedContents)"

    def problems(self, request):
        if not all(tokens for tokens, _ in self._inputs(request)):
            yield "The text content is empty."

    def count(self, request):
        return sum(1 + len(tokens) for tokens, _ in self._inputs(request))

    def whole(self, request, tokens):
        vectors = [{"values": _vector(*one)} for one in self._inputs(request)]
        answer = {"embeddings": vectors} if "requests" in request.body else {"embedding": vectors[0]}
        return answer | {"usageMetadata": {"promptTokenCount": tokens.input}}

    def _inputs(self, request):
        for one in request.body.get("requests", [request.body]):
            text = " ".join(part.get("text", "") for part in one["content"]["parts"])
            yield text.split(), one.get("outputDimensionality")


def _vector(tokens, dimensions):
    vector = [0.0] * (dimensions or _DIMENSIONS)
    for token in tokens:
        vector[zlib.crc32(str(token).encode()) % len(vector)] += 1
    return vector
