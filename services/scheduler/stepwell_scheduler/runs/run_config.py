"""The config that a run's graph gets: what the client may put in it, and what Stepwell does."""

import json
from typing import Any, cast

from langchain_core.runnables import RunnableConfig

from stepwell._wire import user_json
from stepwell.errors import InvalidArgument
from stepwell.v1.run_pb2 import Run
from stepwell.v1.run_state_pb2 import RunSpec
from stepwell_scheduler.runs import attributes

IDEMPOTENCY_KEY = "idempotency_key"
SEGMENT_KEY = "stepwell_segment"

_TYPES = {"configurable": dict, "metadata": dict, "tags": list, "recursion_limit": int, "max_concurrency": int}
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
            kind = {dict: "an object", list: "a list of strings", int: "a whole number above 0"}[_TYPES[key]]
            raise InvalidArgument(f"the config's {key!r} must be {kind}")
    if not all(isinstance(tag, str) for tag in config.get("tags", ())):
        raise InvalidArgument("the config's 'tags' must be a list of strings")
    for section in ("configurable", "metadata"):
        for key, value in config.get(section, {}).items():
            if is_reserved(key) or (key == "user_id" and user_id not in ("", value)):
                raise InvalidArgument(f"the config cannot set {section}.{key:.80}, which Stepwell sets; leave it out")


def make_config(run: Run, spec: RunSpec, **extras: Any) -> RunnableConfig:
    config = json.loads(spec.config_json) if spec.config_json else {}
    ours = {"thread_id": run.session_id, "graph_id": run.agent, "assistant_id": run.agent}
    ours |= {"user_id": run.user_id} if run.user_id else {}
    config["configurable"] = config.get("configurable", {}) | ours | extras
    if run.id:
        config["configurable"]["run_id"] = run.id
        config["metadata"] = config.get("metadata", {}) | {"run_id": run.id, SEGMENT_KEY: run.segment}
    return cast(RunnableConfig, config)
