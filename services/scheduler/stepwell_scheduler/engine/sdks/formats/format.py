"""What Stepwell needs to know of a provider's wire format."""

import enum
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import orjson
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call

from stepwell._config.guardrails import Stage
from stepwell_scheduler import plain

Json = dict[str, Any]

MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What reading a body raises if it is not of the shape that its format describes."""


class Asked(NamedTuple):
    """A tool call in a reply."""

    id: str | None
    name: str
    arguments: Any
    """An object, or the text that the model sent if that is not one."""

    @property
    def text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else dumps(self.arguments)


class Choice(NamedTuple):
    """The parts of one reply that policies read, and that a guardrail may edit."""

    text: str = ""
    calls: Sequence[Asked] = ()
    thought: str = ""
    refusal: str = ""

    @classmethod
    def of(cls, message: BaseMessage) -> "Choice":
        calls = (*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ()))
        thoughts = (block.get("reasoning", "") for block in message.content if isinstance(block, dict))
        return cls(
            str(message.text),
            [Asked(one["id"], one["name"], one["args"]) for one in calls],
            "".join(thoughts),
            message.additional_kwargs.get("refusal", ""),
        )

    def message(self, metadata: Json | None = None, **fields: Any) -> AIMessage:
        content: Any = self.text
        if self.thought:
            content = [{"type": "reasoning", "reasoning": self.thought}, {"type": "text", "text": self.text}]
            metadata = (metadata or {}) | {"output_version": "v1"}
        whole = [one for one in self.calls if isinstance(one.arguments, dict)]
        broken = [one for one in self.calls if not isinstance(one.arguments, dict)]
        return AIMessage(
            content,
            tool_calls=[tool_call(id=one.id, name=one.name, args=one.arguments) for one in whole],
            invalid_tool_calls=[invalid_tool_call(id=one.id, name=one.name, args=one.text) for one in broken],
            additional_kwargs={"refusal": self.refusal} if self.refusal else {},
            response_metadata=metadata or {},
            **fields,
        )


class Piece(enum.Enum):
    """What one event of a stream is."""

    OTHER = enum.auto()
    TEXT = enum.auto()
    CALL = enum.auto()
    """It is part of a tool call."""
    CLOSING = enum.auto()
    """It says that the reply is over, so its reader may stop, though the usage is still to come."""
    USAGE = enum.auto()
    """It holds the usage alone."""
    END = enum.auto()
    ERROR = enum.auto()


class TextDelta(NamedTuple):
    """Where the text is in an event that adds nothing else to a reply."""

    holder: Json
    key: str
    place: object
    """All else that the event says. Adjacent events for which this is equal can be joined."""

    @property
    def text(self) -> Any:
        return self.holder[self.key]


def has_only(fields: Json, names: Set[str]) -> bool:
    """Say whether every other field is empty."""
    # This runs up to three times for each token, and `all` over a generator takes over twice as long.
    for name, value in fields.items():
        if value is not None and name not in names and value not in ([], {}):
            return False
    return True


class Assembler(ABC):
    """Joins a stream's events into the body that the same reply has when it is not streamed."""

    def __init__(self, request: Json) -> None:
        self.request = request
        self.characters = 0

    @abstractmethod
    def add(self, event: Json) -> Piece: ...

    @abstractmethod
    def body(self) -> Json: ...


class Format(ABC):
    """One kind of request to a model, and its reply."""

    provider: str
    """As LangChain names it."""
    conversation: tuple[str, ...]
    """The fields of a request that hold its messages, in order."""
    is_embedding = False
    error_event = "data: {}\n\n"
    """The form of an error inside a stream."""

    def items(self, request: Json) -> list[Any]:
        """Give the parts of a request's conversation."""
        items: list[Any] = []
        *prompts, messages = self.conversation
        items += [{"role": "system", "content": request[name]} for name in prompts if request.get(name)]
        given = request.get(messages) or []
        return items + (given if isinstance(given, list) else [given])

    def from_user(self, content: Any) -> Json:
        """Give the part of a conversation in which the user says this."""
        return {"role": "user", "content": content}

    def options(self, request: Json) -> Json:
        """Give the rest of a request, with the settings that policies read under LangChain's names."""
        return {name: value for name, value in request.items() if name not in self.conversation}

    def asking_for_usage(self, request: Json) -> Json | None:
        """Give a request whose stream reports its usage, if this one's would not."""
        return None

    def text_delta(self, event: Json) -> TextDelta | None:
        """Give None for an event with any field that is not known to be safe to join."""
        return None

    def unguardable(self, body: Json) -> tuple[Stage, str] | None:
        """Name a part of a reply that its choices leave out, and the stage of the guardrails that should read it."""
        return None

    def packed(self, body: Json) -> Json:
        """Give the body without what only repeats the request."""
        return body

    def unpacked(self, body: Json, request: Json) -> Json:
        return body

    @abstractmethod
    def messages(self, item: Any) -> list[BaseMessage]:
        """Read a part of a conversation."""

    @abstractmethod
    def choices(self, body: Json) -> list[Choice]: ...

    @abstractmethod
    def metadata(self, body: Json, index: int) -> Json:
        """Give a choice's `response_metadata`, as the provider's LangChain package does."""

    @abstractmethod
    def usage(self, body: Json) -> Json | None:
        """Give the `usage_metadata`, as the provider's LangChain package does."""

    @abstractmethod
    def blank(self, replies: Sequence[AIMessage]) -> Json:
        """Give a body that has the replies' metadata and usage, and says nothing."""

    @abstractmethod
    def write(self, body: Json, index: int, old: Choice, new: Choice) -> None:
        """Make a choice of the body say something else. Whatever else spells out the old words goes."""

    def assembler(self, request: Json) -> Assembler:
        raise TypeError("this kind of reply is never streamed")

    def events(self, body: Json, request: Json) -> Iterator[bytes]:
        """Give a stream that a client joins into this body."""
        raise TypeError("this kind of reply is never streamed")


def loads(text: bytes | str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        # The SDKs accept more than orjson does, such as half a surrogate pair.
        return json.loads(text)


def dumps(value: object) -> str:
    return plain.to_json(value).decode()


def event(data: Json, *, named: bool = False) -> bytes:
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {dumps(data)}\n\n".encode()


def arguments_in(text: Any) -> Any:
    if not isinstance(text, str):
        return text or {}
    try:
        parsed = loads(text or "{}")
    except (ValueError, RecursionError):
        return text
    return parsed if isinstance(parsed, dict) else text


def prompt(role: str, content: Any) -> BaseMessage:
    return (SystemMessage if role in ("system", "developer") else HumanMessage)(content or "")


def pairs(old: Choice, new: Choice) -> list[tuple[Asked | None, Asked]]:
    """Match calls as they were with calls as they are. A message lists the malformed ones last."""
    order = sorted(range(len(old.calls)), key=lambda index: not isinstance(old.calls[index].arguments, dict))
    if len(order) != len(new.calls):
        return [(None, one) for one in new.calls]
    now = dict(zip(order, new.calls, strict=True))
    return [(one, now[index]) for index, one in enumerate(old.calls)]


def present(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def counts(read: int, written: int, total: int | None, inputs: Json, outputs: Json) -> Json:
    return {
        "input_tokens": read,
        "output_tokens": written,
        "total_tokens": total or read + written,
        "input_token_details": present(inputs),
        "output_token_details": present(outputs),
    }


def counts_of(reply: AIMessage) -> tuple[int, int, int]:
    usage: Mapping[str, Any] = reply.usage_metadata or {}
    return usage.get("input_tokens", 0), usage.get("output_tokens", 0), usage.get("total_tokens", 0)
