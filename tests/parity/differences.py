"""The intended differences that show in many answers, and that every comparison therefore erases.

test_differences.py has the others, and checks that the migration page lists them all.
"""

from collections.abc import Callable
from typing import NamedTuple


class Difference(NamedTuple):
    words: str
    """How the migration page names it."""
    reason: str
    erase: Callable[[dict], None]
    """Changes any object of an answer in place, so that the difference no longer shows in it."""


def _without(*keys):
    def erase(found):
        for key in keys:
            found.pop(key, None)

    return erase


def _without_empty(*keys):
    def erase(found):
        for key in keys:
            if found.get(key, ...) in (None, {}):
                del found[key]

    return erase


def _keep_the_states_keys(found):
    if schema := found.get("state_schema"):
        found["state_schema"] = sorted(schema["properties"])


def _keep_a_checkpoints_address(found):
    for config in filter(None, (found.get("config"), found.get("parent_config")) if "next" in found else ()):
        where = config["configurable"]
        config["configurable"] = {key: where[key] for key in where if key.startswith(("checkpoint_", "thread_id"))}


def _without_an_ends_chunk_position(found):
    if found.get("event") == "on_chat_model_end":
        found["data"]["output"].pop("chunk_position", None)


ERASED = [
    Difference(
        "`chunk_position`",
        "The end of a call has the reply that the graph got, which includes the empty chunk that ends a stream.",
        _without_an_ends_chunk_position,
    ),
    Difference(
        "A streamed checkpoint's `config`",
        "The rest of `configurable` may hold keys and headers, which a run's log must not.",
        _keep_a_checkpoints_address,
    ),
    Difference(
        "`langgraph_version`",
        "These describe LangGraph's server and its plan, so Stepwell has no true value for them.",
        _without(*(f"langgraph_{key}" for key in ("version", "plan", "host", "api_version", "api_url", "request_id"))),
    ),
    Difference(
        "`stepwell_segment`",
        "Recovery must know which resume of a run wrote a checkpoint.",
        _without("stepwell_segment"),
    ),
    Difference(
        "`session_attributes`",
        "A session's attributes reach its graph in the same way over gRPC and HTTP.",
        _without("session_attributes"),
    ),
    Difference("`agent_version`", "It tells which code serves an assistant.", _without("agent_version")),
    Difference(
        "`state_schema`",
        "It is the schema of the state's own class, which keeps its title and says which keys are required.",
        _keep_the_states_keys,
    ),
    Difference(
        "`response_schema`",
        "LangGraph's server sends each of these empty in some answers, and leaves it out of others.",
        _without_empty("response_schema", "interrupts", "error"),
    ),
]


def erased(value):
    """It also drops a stream's `end` event, which test_differences.py shows."""
    if isinstance(value, list):
        return [erased(one) for one in value if one != ["end", None]]
    if isinstance(value, dict):
        value = {key: erased(one) for key, one in value.items()}
        for difference in ERASED:
            difference.erase(value)
    return value
