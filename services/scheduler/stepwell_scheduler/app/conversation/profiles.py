"""What an agent tells a caller of itself, and a caller's text or data as the agent's input."""

import contextlib
from dataclasses import dataclass
from typing import Any, get_type_hints

import structlog
from pydantic import TypeAdapter

from stepwell._auth.principal import Role
from stepwell._auth.rules import Rule
from stepwell._config.end_users import EndUserSettings
from stepwell._wire import user_json
from stepwell.errors import AssistantNotFound, InvalidArgument, PermissionDenied, Unavailable
from stepwell.v1.assistant_pb2 import Assistant, GetAssistantRequest
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.end_users.keys import MESSAGES, input_keys, writable_keys
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.users import identity_of

log = structlog.get_logger()

Schema = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Profile:
    """What one caller may know of an agent, or of an assistant."""

    name: str
    description: str
    version: str
    is_chat: bool
    """Its input has `messages`, so it takes plain text."""
    input_schema: Schema
    """The JSON Schema of the input. A chat's leaves out `messages`, and describes only its other keys."""

    def as_input(self, text: str | None = None, data: Any = None) -> Any:
        """Give the graph's input. A chat takes text as a user's message, and so does a graph that needs one string."""
        if text is None:
            if data is None:
                raise InvalidArgument(f"the agent {self.name!r} was given no input; send text or data")
            return data
        if not isinstance(data, dict | None):
            raise InvalidArgument("data that comes with text must be a JSON object")
        if self.is_chat:
            if MESSAGES in (data or {}):
                raise InvalidArgument(f"give either text or {MESSAGES!r}, not both")
            return (data or {}) | {MESSAGES: [{"role": "user", "content": text}]}
        if data is None and self.input_schema.get("type", "string") == "string":
            return text
        with contextlib.suppress(InvalidArgument):
            return (data or {}) | user_json.parse_object("the text", text)
        properties = self.input_schema.get("properties", {})
        missing = [key for key in self.input_schema.get("required") or properties if key not in (data or {})]
        if len(missing) == 1 and properties.get(missing[0], {}).get("type") == "string":
            return (data or {}) | {missing[0]: text}
        keys = f", with the keys: {', '.join(properties)}" if properties else ""
        raise InvalidArgument(f"the agent {self.name!r} takes no plain text; send it JSON data{keys}")


async def list_profiles(client: ClientCall) -> list[Profile]:
    """Describe each agent of this scheduler that the caller may run, and that the project's handlers let it read."""
    await client.admit("listing agents", Rule(Role.CALLER))
    profiles = []
    for agent in filter(client.guard.may_run, sorted(client.api.graphs.agents)):
        with contextlib.suppress(PermissionDenied, AssistantNotFound):
            profiles.append(await read_profile(client, agent))
    return profiles


async def read_profile(client: ClientCall, name: str) -> Profile:
    """Describe an agent or an assistant for the caller's eyes, which the project's handlers take as reading it."""
    request = GetAssistantRequest(assistant_id=name)
    return await _profile(client, await client.ask(client.api.assistants.for_use, request), client.guard.grants)


async def profile_for_turn(client: ClientCall, name: str) -> Profile:
    """Describe what a turn names, in order to make its input. That takes no more than the turn does."""
    await client.admit("starting a run", Rule(Role.CALLER))
    grants = client.guard.grants
    if client.api.authorizer.applies_to(client.caller):
        # No handler has been asked about reading it, and an error about the input may quote its schema.
        grants = grants.model_copy(update={"read_graphs": False})
    return await _profile(client, await client.api.assistants.resolve(name, client.caller), grants)


async def _profile(client: ClientCall, assistant: Assistant, grants: EndUserSettings) -> Profile:
    await client.api.router.require_local(assistant.agent)
    graphs = client.api.graphs
    agent, run = graphs.agents[assistant.agent], Run(agent=assistant.agent, user_id=client.caller.end_user)
    spec = RunSpec(submitter=identity_of(client.caller), assistant=None if assistant.system else assistant)

    async def read(graph: Graph) -> tuple[bool, Schema]:
        return is_chat_graph(graph), input_schema(graph, grants)

    try:
        is_chat, schema = await graphs.use("assistants.read", graphs.saver(client.caller.tenant), run, spec, read)
    except Unavailable:
        raise
    except Exception as error:
        # A factory may need what only a run gives it, and one agent's fault must not hide the others.
        log.warning("the agent's graph cannot say what its input is", agent=agent.name, error=repr(error))
        is_chat, schema = True, {"type": "object"}
    name = agent.name if assistant.system else assistant.name
    return Profile(name, assistant.description or agent.settings.description or "", agent.version, is_chat, schema)


def is_chat_graph(graph: Graph) -> bool:
    return MESSAGES in (input_keys(graph) or ())


def input_schema(graph: Graph, grants: EndUserSettings) -> Schema:
    """Describe the keys of the input that the caller may write, but for `messages`."""
    keys = input_keys(graph)
    try:
        schema = graph.get_input_jsonschema()
    except Exception:
        declared = getattr(getattr(graph, "builder", None), "input_schema", None)
        schema = {} if keys is None else _key_by_key(dict.fromkeys(keys, Any) | _hints(declared))
    definitions = schema.pop("$defs", {})
    schema = _resolved(schema, definitions)
    if keys is not None:
        writable = writable_keys(graph) or ()
        schema["properties"] = {
            key: one
            for key, one in schema.get("properties", {}).items()
            if key != MESSAGES and key in keys and (key in writable or grants.allows("write_state", key))
        }
        # A TypedDict that is the whole state requires even the keys that the graph's own nodes write.
        state = (builder := getattr(graph, "builder", None)) and builder.state_schema
        is_state = builder and builder.input_schema is state and hasattr(state, "__required_keys__")
        schema["required"] = [key for key in schema.get("required", ()) if key in schema["properties"] and not is_state]
    return _shown(schema, definitions, grants)


def context_schema(graph: Graph, grants: EndUserSettings) -> Schema:
    """Describe the keys of the context that the caller may set."""
    try:
        schema = graph.get_context_jsonschema() or {}
    except Exception:
        schema = _key_by_key(_hints(graph.context_schema))
    definitions = schema.pop("$defs", {})
    schema = _resolved(schema, definitions)
    if "properties" in schema:
        known = schema["properties"]
        schema["properties"] = {key: one for key, one in known.items() if grants.allows("set_context", key)}
        schema["required"] = [key for key in schema.get("required", ()) if key in schema["properties"]]
    return _shown(schema, definitions, grants)


def _hints(declared: Any) -> dict[str, Any]:
    try:
        return get_type_hints(declared)
    except Exception:
        return {}


def _key_by_key(hints: dict[str, Any]) -> Schema:
    """Pydantic refuses a whole class for one key that it cannot describe, and before Python 3.12 any that is a
    `typing.TypedDict`.
    """
    schema: Schema = {"type": "object", "properties": {key: {} for key in hints}, "$defs": {}}
    for key, hint in hints.items():
        with contextlib.suppress(Exception):
            schema["properties"][key] = described = TypeAdapter(hint).json_schema() if key != MESSAGES else {}
            schema["$defs"] |= described.pop("$defs", {})
    return schema


def _shown(schema: Schema, definitions: dict[str, Schema], grants: EndUserSettings) -> Schema:
    if not grants.read_graphs:
        return _outline(schema, definitions)
    used = _definitions_used(schema, definitions, {})
    return schema | ({"$defs": used} if used else {})


def _resolved(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    return dict(definitions.get(schema.get("$ref", "").rpartition("/")[2], schema))


def _outline(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Keep only the keys' names and types, since a default or a description may be a prompt."""
    outline: Schema = {word: schema[word] for word in ("type", "required") if word in schema}
    if schema.get("additionalProperties"):
        outline["additionalProperties"] = True
    if "properties" in schema:
        types = {key: _resolved(one, definitions).get("type") for key, one in schema["properties"].items()}
        outline["properties"] = {key: {"type": kind} if kind else {} for key, kind in types.items()}
    return outline


def _definitions_used(part: Any, definitions: dict[str, Schema], used: dict[str, Schema]) -> dict[str, Schema]:
    """Those of LangChain's messages alone are some 40 kB, which a model would be sent with each request."""
    if isinstance(part, dict):
        name = str(part.get("$ref", "")).rpartition("/")[2]
        if name in definitions and name not in used:
            used[name] = definitions[name]
            _definitions_used(used[name], definitions, used)
        part = list(part.values())
    for item in part if isinstance(part, list) else ():
        _definitions_used(item, definitions, used)
    return used
