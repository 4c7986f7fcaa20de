"""Filters states, outputs and events down to what a caller may see."""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from stepwell._auth.redaction import public_message
from stepwell._config.end_users import UNRESTRICTED, EndUserSettings
from stepwell.v1 import run_pb2
from stepwell.v1.run_pb2 import Event
from stepwell_scheduler import plain
from stepwell_scheduler.app.end_users.parts import shown_part

PUBLIC_METADATA = frozenset(
    {"source", "step", "parents", "tags", "thread_id", "run_id", "graph_id", "assistant_id", "user_id"}
    | {"checkpoint_ns", "langgraph_checkpoint_ns", "langgraph_node", "langgraph_step"}
)
"""LangGraph copies a run's `configurable` into metadata, and a backend may have put a prompt there."""

_SPEAKERS = ("user", "human", "assistant", "ai")
_PROMPT_ROLES = ("system", "developer")
_PUBLIC_DETAILS = {"error", "interrupts", "messages_mode", "claim", "template", "chunk"}
_PROGRESS = (run_pb2.EVENT_KIND_TOKEN, run_pb2.EVENT_KIND_CUSTOM, run_pb2.EVENT_KIND_RESET)


@dataclass(frozen=True, slots=True)
class View:
    """What one caller sees of one run or session."""

    grants: EndUserSettings = UNRESTRICTED
    keys: Collection[str] | None = None
    """The state's keys that it sees besides those granted, or None if the graph's output is one value."""
    hidden: bool = False
    """It sees no value and no message at all, as of a child run."""

    @property
    def is_whole(self) -> bool:
        return self.grants.allows("read_state")

    def values(self, values: Any, to_json: Callable[[Any], bytes] = plain.to_json) -> bytes:
        """Gives a state or an output as JSON, without its private keys and its system messages."""
        if self.is_whole:
            return to_json(values)
        text = to_json({} if self.hidden else self._selected(values))
        # Most conversations hold no such word, and need not be parsed.
        if any(b'"%b"' % role.encode() in text for role in _PROMPT_ROLES):
            return plain.to_json(_without_prompts(json.loads(text)))
        return text

    def update(self, update: Any) -> Any:
        """Filters what a node returned. An entrypoint's tasks return their raw results, so those are left out."""
        if self.is_whole:
            return update
        return None if self.keys is None else json.loads(self.values(json.loads(plain.to_json(update)))) or None

    def metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return metadata if self.is_whole else {key: one for key, one in metadata.items() if key in PUBLIC_METADATA}

    def error(self, text: str) -> str:
        return text if self.grants.read_errors else public_message("")

    def events(self, events: Iterable[Event]) -> list[Event]:
        """Edits the events in place, and gives those that are left."""
        return [event for event in events if self._shows(event)]

    def _shows(self, event: Event) -> bool:
        match event.kind:
            case run_pb2.EVENT_KIND_STATE | run_pb2.EVENT_KIND_GAP:
                return True
            case kind if kind in _PROGRESS:
                return not self.hidden
            case run_pb2.EVENT_KIND_UPDATE if self.is_whole:
                return True
            case run_pb2.EVENT_KIND_UPDATE:
                if shown := not (self.hidden or event.namespace):
                    _edit(event, self.update)
                return shown
            case run_pb2.EVENT_KIND_DETAIL:
                _edit(event, lambda data: self._detail(data, in_subgraph=bool(event.namespace)))
                return event.data_json != "null"
            case run_pb2.EVENT_KIND_STEP if self.grants.read_traces:
                _edit(event, lambda step: step | {"error": step["error"] and self.error(step["error"])})
        return self.grants.read_traces

    def _detail(self, data: dict[str, Any], *, in_subgraph: bool) -> dict[str, Any] | None:
        """Takes the records of `storage/details.py`, and leaves out any kind that is not named here.

        A node's whole message is one, since it may be bound for a private key. It shows if an update has it.
        """
        match data:
            case {"error": {"error": kind}} if not self.grants.read_errors:
                return {"error": {"error": kind, "message": public_message(kind)}}
            case {"part": _}:
                return None if self.hidden else shown_part(data, self.grants, self.metadata, in_subgraph=in_subgraph)
            case _ if self.is_whole or data.keys() & _PUBLIC_DETAILS:
                return data
            case {"values": _} if not in_subgraph:
                return data
            case {"output_keys": keys}:
                return {"output_keys": [key for key in keys if self._shows_key(key)]}
            case {"reply": metadata}:
                return {"reply": self.metadata(metadata)}
        return None

    def _selected(self, values: Any) -> Any:
        if self.keys is None:
            return values
        if isinstance(values, list):
            return [kept for one in values if (kept := self._selected(one))]
        return {key: one for key, one in values.items() if self._shows_key(key)} if isinstance(values, dict) else None

    def _shows_key(self, key: str) -> bool:
        return key in (self.keys or ()) or self.grants.allows("read_state", key)


def _edit(event: Event, change: Callable[[Any], Any]) -> None:
    if event.HasField("data_json"):
        event.data_json = plain.to_json(change(json.loads(event.data_json))).decode()


def _role_of(item: Any) -> object:
    match item:
        case {"content": _}:
            return item.get("role", item.get("type"))
        case [str(role), str() | list()]:
            return role
    return None


def _is_prompt(item: Any, in_conversation: bool) -> bool:
    """Outside a conversation, a pair or a "developer" may be ordinary data, so only a system message counts."""
    role = _role_of(item)
    return role in _PROMPT_ROLES if in_conversation else isinstance(item, dict) and role == "system"


def _names_messages(key: str) -> bool:
    return "message" in key.lower()


def _without_prompts(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        is_conversation = _names_messages(key) or any(_role_of(item) in _SPEAKERS for item in value)
        return [_without_prompts(item) for item in value if not _is_prompt(item, is_conversation)]
    if isinstance(value, dict):
        return {
            name: _without_prompts(item, name)
            for name, item in value.items()
            if not _is_prompt(item, _names_messages(name))
        }
    return value
