"""The requests for embeddings: OpenAI's, Gemini's and Vertex AI's."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from stepwell_scheduler.engine.sdks.formats.format import Choice, Format, Json, counts

_A_TOKEN = "... "
"""It stands for a token in a request that has only their numbers, and is estimated as one."""


class Embeddings(Format):
    """A request with a message for each text, and a reply that says nothing."""

    is_embedding = True

    def __init__(self, provider: str, texts: str) -> None:
        self.provider = provider
        self.conversation = (texts,)

    def items(self, request: Json) -> list[Any]:
        items = super().items(request)
        return [items] if items and isinstance(items[0], int) else items

    def options(self, request: Json) -> Json:
        # The cap keeps a budget from setting a chat reply's allowance aside.
        return super().options(request) | {"max_tokens": 1}

    def messages(self, item: Any) -> list[BaseMessage]:
        if isinstance(item, dict):
            item = item.get("content", item)
        if isinstance(item, dict):
            return [HumanMessage([part.get("text") or {"type": "file"} for part in item["parts"]])]
        return [HumanMessage(item if isinstance(item, str) else _A_TOKEN * len(item))]

    def choices(self, body: Json) -> list[Choice]:
        return [Choice()]

    def metadata(self, body: Json, index: int) -> Json:
        return {"model_name": body.get("model")}

    def usage(self, body: Json) -> Json | None:
        usage = body.get("usage") or body.get("usageMetadata") or {}
        each = (one["embeddings"].get("statistics", {}).get("token_count", 0) for one in body.get("predictions", ()))
        read = usage.get("prompt_tokens") or usage.get("total_tokens") or usage.get("promptTokenCount") or sum(each)
        return counts(int(read), 0, None, {}, {}) if read else None

    def blank(self, replies: Sequence[AIMessage]) -> Json:
        raise TypeError("a trace holds no vectors")

    def write(self, body: Json, index: int, old: Choice, new: Choice) -> None:
        raise TypeError("no guardrail edits a vector")
