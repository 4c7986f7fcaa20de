"""The config and the context that a run's graph gets: what the client may put in them, and what Stepwell does."""

import dataclasses
import inspect
import json
from collections.abc import Mapping
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel
from typing_extensions import is_typeddict

from stepwell._auth.principal import Role
from stepwell._wire import user_json
from stepwell._wire.assistants import assistant_id_of
from stepwell._wire.segment_ids import RUN_ID_KEY, segment_id
from stepwell.errors import InvalidArgument
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import Claim, RunSpec
from stepwell_scheduler.engine.saver import UNSTORED_KEY
from stepwell_scheduler.engine.users import as_configurable
from stepwell_scheduler.storage import attributes

IDEMPOTENCY_KEY = "idempotency_key"
SEGMENT_KEY = "stepwell_segment"

_TYPES = {
    "configurable": dict,
    "metadata": dict,
    "tags": list,
    "recursion_limit": int,
    "max_concurrency": int,
    "run_name": str,
}
_RESERVED = {"thread_id", "run_id", "graph_id", "assistant_id", attributes.CONFIG_KEY, IDEMPOTENCY_KEY}
_RESERVED_PREFIXES = ("__", "checkpoint_", "langgraph_", "stepwell_")


def is_reserved(key: str) -> bool:
    return key in _RESERVED or key.startswith(_RESERVED_PREFIXES)


def check_config(text: str, user_id: str) -> None:
    config = user_json.parse("the config", text)
    if not isinstance(config, dict):
        raise InvalidArgument('the config must be an object, such as {"configurable": {"model": "small"}}')
    for key, value in config.items():
        if key not in _TYPES:
            raise InvalidArgument(f"the config cannot have {key!r:.80}; it takes: {', '.join(_TYPES)}")
        if type(value) is not _TYPES[key] or (type(value) is int and value < 1):
            kind = {dict: "an object", list: "a list of strings", int: "a whole number above 0", str: "a string"}[
                _TYPES[key]
            ]
            raise InvalidArgument(f"the config's {key!r} must be {kind}")
    if not all(isinstance(tag, str) for tag in config.get("tags", ())):
        raise InvalidArgument("the config's 'tags' must be a list of strings")
    for section in ("configurable", "metadata"):
        for key, value in config.get(section, {}).items():
            if is_reserved(key) or (key == "user_id" and user_id not in ("", value)):
                raise InvalidArgument(f"the config cannot set {section}.{key:.80}, which Stepwell sets; leave it out")


def make_config(run: Run, spec: RunSpec, handles: Mapping[str, Any] | None = None) -> RunnableConfig:
    """As on LangGraph's server, the run's context fills in its `configurable`. So do Stepwell's `handles`.

    What the run's assistant has goes under all that, key by key.
    """
    config = _over_the_assistants(run, spec)
    context = _inherited(run, spec) | _unreserved(json.loads(spec.context_json or "null"))
    own = config.get("configurable", {})
    given = context | own
    ours = {
        "thread_id": run.session_id,
        "graph_id": run.agent,
        "assistant_id": spec.assistant.id or assistant_id_of(run),
    }
    ours |= {"user_id": _user_of(run, spec) or given.get("user_id", "")} | as_configurable(spec.submitter)
    headers = _unreserved(json.loads(spec.turn.headers_json or "null"))
    unstored = (context.keys() - own.keys() | headers.keys()) - ours.keys()
    config["configurable"] = given | headers | ours | dict(handles or {}) | {UNSTORED_KEY: tuple(unstored)}
    if run.id:
        shown = shown_run_id(run, spec)
        config["configurable"] |= {"run_id": shown, RUN_ID_KEY: run.id}
        config["metadata"] = config.get("metadata", {}) | {"run_id": shown, SEGMENT_KEY: run.segment}
    return cast(RunnableConfig, config)


def shown_run_id(run: Run, spec: RunSpec) -> str:
    """Give the id by which the run's client knows it. To the HTTP API, each segment is a run."""
    return segment_id(run.id, run.segment or 1) if spec.HasField("turn") else run.id


def make_context(run: Run, spec: RunSpec) -> Any:
    """The run's user, its assistant and the client's `configurable` fill in the context, in turn."""
    context, user = json.loads(spec.context_json or "null"), {"user_id": _user_of(run, spec)} if run.user_id else {}
    if not isinstance(context, dict | None):
        return context
    return user | _inherited(run, spec) | _configurable(spec) | (context or {})


def fit_context(schema: Any, run: Run, spec: RunSpec, config: RunnableConfig) -> Any:
    """Give the context for a graph with this schema. Any other key is dropped, and so is its copy in `config`."""
    fields, configurable = _fields_of(schema), _inherited(Run(), spec) | _configurable(spec)
    # A graph with no schema may test whether it has been given a context at all.
    context = make_context(run if fields or spec.context_json or configurable else Run(), spec)
    if not fields or not isinstance(context, dict):
        return context
    # As on LangGraph's server, a run that gives a context loses its assistant's other keys too.
    spared = _configurable(spec) if json.loads(spec.context_json or "null") else configurable
    for key in _unreserved(context).keys() - fields.keys() - spared.keys() - {"user_id"}:
        config["configurable"].pop(key, None)
    if "user_id" in context and (alias := _user_alias(schema)) and (alias not in context or _is_end_users(spec)):
        context[alias] = context["user_id"]
    kept = {key: value for key, value in context.items() if key in fields}
    # A client that gave no context has not promised that its `configurable` makes a whole one.
    is_whole = all(key in kept for key, required in fields.items() if required)
    return kept if is_whole or (kept and spec.context_json) else None


def add_thread_metadata(claim: Claim) -> None:
    """LangGraph's server puts a thread's metadata under that of each of its runs."""
    config = json.loads(claim.spec.config_json or "{}")
    thread = _unreserved({name: json.loads(one.value_json) for name, one in claim.attributes.items()})
    attempt = {"run_attempt": claim.run.run.attempt}
    system = {} if claim.spec.HasField("assistant") else {"created_by": "system"}
    config["metadata"] = system | thread | config.get("metadata", {}) | attempt
    claim.spec.config_json = json.dumps(config)


def _over_the_assistants(run: Run, spec: RunSpec) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(spec.config_json) if spec.config_json else {}
    if not spec.assistant.config_json:
        return config
    base = json.loads(spec.assistant.config_json)
    metadata = _for_the_run(run, base.get("metadata", {}) | json.loads(spec.assistant.metadata_json))
    return {**base, **config, "metadata": metadata | config.get("metadata", {})}


def _inherited(run: Run, spec: RunSpec) -> dict[str, Any]:
    """Give the context of the run's assistant."""
    return _for_the_run(run, json.loads(spec.assistant.context_json)) if spec.assistant.context_json else {}


def _for_the_run(run: Run, assistants: dict[str, Any]) -> dict[str, Any]:
    """An assistant's `user_id` counts only for a run that has no user, since a graph trusts it."""
    return {key: one for key, one in _unreserved(assistants).items() if key != "user_id" or not run.user_id}


def _configurable(spec: RunSpec) -> dict[str, Any]:
    return cast(dict[str, Any], json.loads(spec.config_json).get("configurable", {})) if spec.config_json else {}


def _unreserved(given: object) -> dict[str, Any]:
    return {key: value for key, value in given.items() if not is_reserved(key)} if isinstance(given, dict) else {}


def _is_end_users(spec: RunSpec) -> bool:
    return bool(spec.submitter.user_id) and spec.role == Role.CALLER


def _user_of(run: Run, spec: RunSpec) -> str:
    """Another user of a shared session may have continued the run."""
    return spec.submitter.user_id if run.user_id and _is_end_users(spec) else run.user_id


def _user_alias(schema: Any) -> str | None:
    """Gives the other name under which a pydantic schema takes its `user_id`."""
    is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
    field = schema.model_fields.get("user_id") if is_model else None
    return field.validation_alias if field and isinstance(field.validation_alias, str) else None


def _fields_of(schema: Any) -> dict[str, bool]:
    """Give the keys that a context schema takes, each with whether it is required."""
    if is_typeddict(schema):
        return dict.fromkeys(schema.__annotations__, False)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return {
            name: field.is_required() and name == (field.validation_alias or own)
            for own, field in schema.model_fields.items()
            for name in (own, field.validation_alias)
            if isinstance(name, str)
        }
    if isinstance(schema, type) and dataclasses.is_dataclass(schema):
        return {name: one.default is one.empty for name, one in inspect.signature(schema).parameters.items()}
    return {}
