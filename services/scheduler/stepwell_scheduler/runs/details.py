"""What a run that came by HTTP records beyond any other, so that its stream can be rebuilt from its log."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel._messages import graph_namespace

from stepwell.v1.run_pb2 import EVENT_KIND_DETAIL
from stepwell.v1.run_state_pb2 import Outcome, Question

if TYPE_CHECKING:
    from stepwell_scheduler.runs.scope import Scope


def note_values(scope: "Scope", namespace: Sequence[str], values: Any) -> None:
    """Only a ref, to the blobs that the step's checkpoint holds anyway."""
    try:
        ref = scope.archive.memory.values.encode_state(values)
    except TypeError:
        return  # A graph that has no checkpoints may hold what none could.
    scope.recorder.event(EVENT_KIND_DETAIL, namespace, {"values": ref.hex()})


def note_reply(scope: "Scope", step_id: str, message_id: str, config: RunnableConfig, tags: Iterable[str]) -> None:
    """Ahead of a reply's first token. A client joins the tokens to the state's message by this id."""
    metadata = config.get("metadata", {})
    namespace = graph_namespace(metadata) if "langgraph_checkpoint_ns" in metadata else ()
    shown = metadata | {"tags": [tag for tag in dict.fromkeys(tags) if not tag.startswith(("seq:", "graph:"))]}
    shown.pop("run_id", None)
    scope.recorder.event(EVENT_KIND_DETAIL, namespace, {"message": message_id, "metadata": shown}, step_id)


def note_outcome(scope: "Scope", outcome: Outcome) -> None:
    """State forgets a run's outcome when its next segment opens."""
    if outcome.questions:
        scope.recorder.event(EVENT_KIND_DETAIL, (), {"interrupts": as_interrupts(outcome.questions)})
    elif outcome.error.type:
        error = {"error": outcome.error.type, "message": outcome.error.message}
        scope.recorder.event(EVENT_KIND_DETAIL, (), {"error": error})


def as_interrupts(questions: Iterable[Question]) -> list[dict[str, Any]]:
    return [
        {"id": one.interrupt.id, "value": json.loads(one.interrupt.value_json)}
        | ({"response_schema": json.loads(one.schema_json)} if one.schema_json else {})
        for one in questions
    ]
