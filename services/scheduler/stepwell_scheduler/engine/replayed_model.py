"""Stands in for a chat model whose call is replayed, so that the graph's callbacks hear of it as of any other."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field

from stepwell_scheduler.calls.model_call import ModelCall


class ReplayedModel(BaseChatModel):
    """Gives copies of a call's stored replies, which LangChain is then free to change."""

    replies: list[Any] = Field(exclude=True, repr=False)
    described: dict[str, Any]

    @classmethod
    def of(cls, call: ModelCall) -> Self:
        model = call.model
        own = {name: getattr(model, name) for name in ("callbacks", "tags", "metadata", "disable_streaming")}
        described = dict(call.describe_model())
        return cls(replies=call.replies, described=described, name=model.get_name(), cache=False, **own)

    @property
    def _llm_type(self) -> str:
        return "replayed"

    def _get_ls_params(self, *_: Any, **__: Any) -> Any:
        return dict(self.described)

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=reply.model_copy()) for reply in self.replies])

    async def _agenerate(self, *_: Any, **__: Any) -> ChatResult:
        return self._generate()

    def _stream(self, *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        yield ChatGenerationChunk(message=_as_chunk(self.replies[0]))

    async def _astream(self, *_: Any, **__: Any) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in self._stream():
            yield chunk


def _as_chunk(reply: BaseMessage) -> AIMessageChunk:
    return AIMessageChunk(**{name: value for name, value in reply if name != "type"} | {"chunk_position": "last"})
