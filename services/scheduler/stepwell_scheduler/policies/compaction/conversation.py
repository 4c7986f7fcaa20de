"""A request's messages as turns and groups, and what of them must stay word for word."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from stepwell_scheduler import plain

KEY_MARK = "key_turn"
"""In a message's `additional_kwargs`."""
_OPENING_MESSAGES = 3
"""The original request can come in several messages, as when a graph puts its context first."""

Group = list[BaseMessage]


class Conversation:
    """A request's messages, divided into groups and turns.

    A group is a message, or a reply with the results of its calls. A cut is a number of groups.
    """

    def __init__(self, messages: Sequence[BaseMessage]) -> None:
        self.system = list(itertools.takewhile(lambda message: isinstance(message, SystemMessage), messages))
        self.groups = _grouped(messages[len(self.system) :])
        asks = [isinstance(group[0], HumanMessage) for group in self.groups]
        self.turns = [index for index, asked in enumerate(asks) if asked and not (index and asks[index - 1])]
        """The cut before each turn."""
        self.request = max((index for index, asked in enumerate(asks) if asked), default=-1)
        """The group of the user's last message."""
        first = self.turns[0] if self.turns else 0
        self._original = list(itertools.takewhile(asks.__getitem__, range(first, len(asks))[:_OPENING_MESSAGES]))

    def keys(self) -> list[bytes]:
        """Give, for each cut that leaves a group, a hash of what a summary reads before it.

        It leaves out ids and the system prompt, which a graph may make anew for each call.
        """
        keys, hash = [], hashlib.blake2b(digest_size=16)
        for group in self.groups:
            keys.append(hash.digest())
            for message in group:
                text = message.content if isinstance(message.content, str) else str(message.text)
                hash.update(plain.to_json((message.type, plain.to_text(text), calls_of(message))))
        return keys

    def kept(self, cut: int) -> Iterator[Group]:
        """Yield what stays before the cut: the original request and the key turns, but not the user's last message."""
        in_key_turn = False
        for index, group in enumerate(self.groups[:cut]):
            marked = any(message.additional_kwargs.get(KEY_MARK) for message in group)
            asks = isinstance(group[0], HumanMessage)
            in_key_turn = marked if asks else in_key_turn
            stays = marked or index in self._original or (in_key_turn and not calls_of(group[0]))
            if stays and index != self.request:
                yield group


def calls_of(message: BaseMessage) -> list[tuple[str, object]]:
    if not isinstance(message, AIMessage):
        return []
    calls: list[tuple[str, object]] = [(call["name"], call["args"]) for call in message.tool_calls]
    return calls or [(block.get("name", ""), block.get("input")) for block in blocks_of(message, "tool_use")]


def _answered_by(message: BaseMessage) -> list[str | None]:
    """Claude's own form of a result is a block in a user's message."""
    if isinstance(message, ToolMessage):
        return [message.tool_call_id]
    return [block.get("tool_use_id") for block in blocks_of(message, "tool_result")]


def blocks_of(message: BaseMessage, kind: str) -> list[dict[str, Any]]:
    content = () if isinstance(message.content, str) else message.content
    return [block for block in content if isinstance(block, dict) and block.get("type") == kind]


def _grouped(messages: Sequence[BaseMessage]) -> list[Group]:
    """A result joins its call's group, with whatever lies between them."""
    starts: list[int] = []
    askers: dict[str | None, int] = {}
    for index, message in enumerate(messages):
        if (answered := _answered_by(message)) and starts:
            while starts[-1] > min(askers.get(id, index) for id in answered):
                starts.pop()
            continue
        starts.append(index)
        if isinstance(message, AIMessage):
            askers.update((call["id"], index) for call in (*message.tool_calls, *message.invalid_tool_calls))
            askers.update((block.get("id"), index) for block in blocks_of(message, "tool_use"))
    return [list(messages[start:end]) for start, end in itertools.pairwise([*starts, len(messages)])]
