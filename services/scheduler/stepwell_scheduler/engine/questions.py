"""Describes one of LangGraph's interrupts as the question that a paused run keeps."""

from langgraph.types import Interrupt

from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import Question
from stepwell_scheduler import plain


def as_question(interrupt: Interrupt, namespace: str, checkpoint_id: str, task_id: str, answered: int) -> Question:
    """`answered` is the number of answers that the task had consumed when it asked."""
    return Question(
        interrupt=run_pb2.Interrupt(id=interrupt.id, value_json=plain.to_json(interrupt.value).decode()),
        namespace=namespace,
        checkpoint_id=checkpoint_id,
        task_id=task_id,
        answered=answered,
        schema_json=plain.to_json(schema).decode() if (schema := interrupt.response_schema) else "",
    )
