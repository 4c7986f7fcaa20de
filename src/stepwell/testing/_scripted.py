"""A chat model whose replies come from a script."""

import asyncio
import copy
import json
import re
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolCall
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field, SkipValidation

Reply = str | AIMessage | ToolCall | list[ToolCall] | BaseException
Script = Sequence[Reply] | Callable[[list[BaseMessage]], Reply]

_WORDS = re.compile(r"\S+\s*|\s+")
_CHARACTERS_A_TOKEN = 4


def tool_call(name: str, /, **args: Any) -> ToolCall:
    """Return a reply for a script, in which the model calls the tool `name` with these arguments.

    The call gets a new id each time that a model gives it.
    """
    return ToolCall(name=name, args=args, id=None, type="tool_call")


class ScriptedChatModel(BaseChatModel):
    """Stands in for a chat model in tests and demos.

    Its script is a list of replies, or a function from the messages to a reply.

    A reply is a string, an `AIMessage`, a `tool_call(...)`, a list of tool calls, or an exception to raise. A list
    starts again at each human message, and the number of AI messages since then picks the reply. The model keeps no
    state, so concurrent runs and a run that recovers from a crash all get the replies that they should.
    """

    script: SkipValidation[Script] = Field(repr=False, exclude=True)
    delay: float = Field(default=0, ge=0)
    """Seconds before each reply."""
    token_delay: float = Field(default=0, ge=0)
    """Seconds between the pieces of a streamed reply."""
    model_name: str = "scripted"

    def __init__(self, script: Script, delay: float = 0, token_delay: float = 0, **fields: Any) -> None:
        if not callable(script) and not isinstance(script, list | tuple):
            raise TypeError(f"a script is a list of replies or a function, not a {type(script).__name__}")
        super().__init__(**{"script": script, "delay": delay, "token_delay": token_delay, **fields})

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Self:
        """Return the model as it is, since the script alone decides which tools are called."""
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        if self.delay:
            time.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages))])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        if self.delay:
            await asyncio.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages))])

    def _stream(self, messages: list[BaseMessage], *_: Any, **options: Any) -> Iterator[ChatGenerationChunk]:
        if self.delay:
            time.sleep(self.delay)
        for index, piece in enumerate(_pieces(self._answer(messages))):
            if index and self.token_delay:
                time.sleep(self.token_delay)
            yield ChatGenerationChunk(message=piece)

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        if self.delay:
            await asyncio.sleep(self.delay)
        for index, piece in enumerate(_pieces(self._answer(messages))):
            if index and self.token_delay:
                await asyncio.sleep(self.token_delay)
            yield ChatGenerationChunk(message=piece)

    def _answer(self, messages: list[BaseMessage]) -> AIMessage:
        answer = _as_message(self.script(messages) if callable(self.script) else _pick(self.script, messages))
        for call in answer.tool_calls:
            call["id"] = call["id"] or f"call_{uuid.uuid4().hex}"
        if answer.usage_metadata is None:
            read, written = sum(map(_tokens, messages)), _tokens(answer)
            answer.usage_metadata = UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written)
        answer.response_metadata.setdefault("model_name", self.model_name)
        return answer


def _pick(script: Sequence[Reply], messages: list[BaseMessage]) -> Reply:
    given = 0
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            break
        given += isinstance(message, AIMessage)
    if given >= len(script):
        raise IndexError(f"this turn needs reply number {given + 1}, and the script has {len(script)}; add a reply")
    return script[given]


def _as_message(reply: Reply) -> AIMessage:
    """Convert a reply to a message.

    It is always a new one, since LangChain and graphs change the one that they are given.
    """
    match reply:
        case str():
            return AIMessage(reply)
        case AIMessage():
            return reply.model_copy(deep=True)
        case BaseException():
            raise reply.with_traceback(None)
        case dict():
            return _as_message([reply])
        case list() if all(isinstance(call, dict) for call in reply):
            return AIMessage("", tool_calls=copy.deepcopy(reply))
    raise TypeError(f"a reply is a string, an AIMessage, tool calls or an exception, not {reply!r:.80}")


def _tokens(message: BaseMessage) -> int:
    characters = len(str(message.content))
    if isinstance(message, AIMessage):
        characters += sum(len(call["name"]) + len(str(call["args"])) for call in message.tool_calls)
    return 1 + characters // _CHARACTERS_A_TOKEN


def _pieces(answer: AIMessage) -> list[AIMessageChunk]:
    """Split an answer as providers stream it: text word by word, then each tool call's name, then its arguments."""
    contents: list[Any] = _WORDS.findall(answer.content) if isinstance(answer.content, str) else [answer.content]
    pieces = [AIMessageChunk(content=content, id=answer.id) for content in contents]
    calls = [(call["name"], call["id"], json.dumps(call["args"])) for call in answer.tool_calls]
    invalid = [(call["name"], call["id"], call["args"]) for call in answer.invalid_tool_calls]
    for index, (name, call_id, args) in enumerate([*calls, *invalid]):
        for part in (tool_call_chunk(name=name, id=call_id, index=index), tool_call_chunk(args=args, index=index)):
            pieces.append(AIMessageChunk(content="", id=answer.id, tool_call_chunks=[part]))
    pieces = pieces or [AIMessageChunk(content="", id=answer.id)]
    last = pieces[-1]
    last.chunk_position = "last"
    last.usage_metadata = answer.usage_metadata
    last.additional_kwargs, last.response_metadata = answer.additional_kwargs, answer.response_metadata
    return pieces
