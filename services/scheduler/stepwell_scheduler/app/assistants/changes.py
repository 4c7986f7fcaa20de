"""What a change may put in an assistant, and which parts of one an end user may set and see.

An end user and a backend can both write to one assistant. Its record says who gave what, so that a backend's values are
hidden from end users and survive their changes, and an end user's are held to `end_users.set_context`.
"""

import copy
import json
from dataclasses import dataclass
from typing import Any, Self

from stepwell._auth.principal import Principal
from stepwell._config.end_users import EndUserSettings
from stepwell._wire import user_json
from stepwell._wire.ids import check_id
from stepwell.errors import InvalidArgument
from stepwell.v1.assistant_pb2 import Assistant, AssistantChange
from stepwell.v1.assistant_record_pb2 import StoredAssistant
from stepwell_scheduler.engine.run_config import check_config, is_reserved

_MAX_BYTES = {"config": 256 * 2**10, "context": 256 * 2**10, "metadata": 16 * 2**10}
_MAX_DESCRIPTION = 4096
_ABSENT = object()


@dataclass(slots=True)
class Change:
    """A change that has been parsed and checked. None leaves a part as it is."""

    agent: str | None
    name: str | None
    description: str | None
    config: dict[str, Any] | None
    context: dict[str, Any] | None
    metadata: dict[str, Any]

    @classmethod
    def parse(cls, given: AssistantChange) -> Self:
        config = parse_object("config", given.config_json) if given.HasField("config_json") else None
        context = parse_object("context", given.context_json) if given.HasField("context_json") else None
        if config is not None:
            check_config(given.config_json, "")
            if configurable := config.pop("configurable", None):
                if context and context != configurable:
                    raise InvalidArgument("an assistant's context is its config.configurable; give only one of them")
                context = configurable
        for key in filter(is_reserved, context or ()):
            raise InvalidArgument(f"the context cannot set {key!r:.80}, which Stepwell sets; leave it out")
        if len(given.description) > _MAX_DESCRIPTION:
            raise InvalidArgument(f"the description is over the limit of {_MAX_DESCRIPTION:,} characters")
        return cls(
            agent=check_id("the agent", given.agent, required=True) if given.HasField("agent") else None,
            name=check_id("the name", given.name) or None,
            description=given.description if given.HasField("description") else None,
            config=config,
            context=context,
            metadata=parse_object("metadata", given.metadata_json or "{}"),
        )

    def for_handlers(self) -> dict[str, Any]:
        """Give its parts as `langgraph_sdk.auth.types` has them. Only a change to the metadata takes effect."""
        config = (self.config or {}) | ({"configurable": self.context} if self.context else {})
        parts = {"graph_id": self.agent, "name": self.name, "config": config, "context": self.context or {}}
        return copy.deepcopy(parts | {"metadata": self.metadata})

    def applied_to(self, old: StoredAssistant, caller: Principal, grants: EndUserSettings) -> StoredAssistant:
        """Give the next version, which has no number yet."""
        new = StoredAssistant()
        new.CopyFrom(old)
        assistant = new.assistant
        assistant.version = 0
        assistant.agent, assistant.name = self.agent or assistant.agent, self.name or assistant.name
        if self.description is not None:
            assistant.description = self.description
        # A client sends back the empty config that it was shown, and that must not wipe out a backend's.
        if self.config or (self.config is not None and (old.end_user_config or not caller.restricted)):
            assistant.config_json, new.end_user_config = _to_json("config", self.config), caller.restricted
        if self.context is not None:
            context, new.end_user_keys[:] = _next_context(old, self.context, caller)
            assistant.context_json = _to_json("context", context)
        assistant.metadata_json = _to_json("metadata", json.loads(assistant.metadata_json) | self.metadata)
        check_successor(old, new, grants)
        return new


def blank_assistant(**fields: Any) -> StoredAssistant:
    empty: dict[str, Any] = {"name": "Untitled", "config_json": "{}", "context_json": "{}", "metadata_json": "{}"}
    return StoredAssistant(assistant=Assistant(**empty | fields))


def parse_object(part: str, text: str) -> dict[str, Any]:
    return user_json.parse_object(f"the {part}", text, _MAX_BYTES[part], example='{"a": "b"}')


def check_successor(old: StoredAssistant, new: StoredAssistant, grants: EndUserSettings) -> None:
    """Refuse a version by which an end user would change a key that it may not set, as by going back to an old one."""
    check_end_user_keys(new, grants)
    before, after = _backends_values(old), _backends_values(new)
    for key in before.keys() | after.keys():
        if before.get(key, _ABSENT) != after.get(key, _ABSENT):
            grants.require("set_context", "change what a backend has put in an assistant's context", key)
    if after and old.assistant.agent != new.assistant.agent:
        grants.require("switch_agents", "give another agent what a backend has put in an assistant's context")


def check_end_user_keys(stored: StoredAssistant, grants: EndUserSettings) -> None:
    for key in stored.end_user_keys:
        grants.require("set_context", f"set {key!r:.80} in an assistant's context or `configurable`", key)


def shown(stored: StoredAssistant, grants: EndUserSettings) -> Assistant:
    """Give an assistant as a caller with these grants may see it."""
    assistant = Assistant()
    assistant.CopyFrom(stored.assistant)
    if not grants.allows("read_state"):
        context = json.loads(assistant.context_json)
        assistant.context_json = json.dumps({key: context[key] for key in stored.end_user_keys}, ensure_ascii=False)
        assistant.config_json = assistant.config_json if stored.end_user_config else "{}"
    return assistant


def _next_context(old: StoredAssistant, given: dict[str, Any], caller: Principal) -> tuple[dict[str, Any], list[str]]:
    """Give the context, and those of its keys that are an end user's. A claim to be another user is dropped."""
    if caller.restricted:
        own = {key: one for key, one in given.items() if key != "user_id"}
        return _backends_values(old) | own, list(own)
    before = json.loads(old.assistant.context_json)
    return given, [key for key in old.end_user_keys if given.get(key, _ABSENT) == before[key]]


def _backends_values(stored: StoredAssistant) -> dict[str, Any]:
    theirs = set(stored.end_user_keys)
    return {key: one for key, one in json.loads(stored.assistant.context_json).items() if key not in theirs}


def _to_json(part: str, value: dict[str, Any]) -> str:
    """A handler may have put a UUID in the metadata."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    parse_object(part, text)
    return text
