"""A run as a task. Nothing of a task is stored but its run."""

import json
from typing import Any

from a2a.types import a2a_pb2 as a2a

from stepwell._messages import text_of
from stepwell._wire.names import name_of
from stepwell.errors import InvalidArgument
from stepwell.v1 import run_pb2
from stepwell.v1.run_pb2 import Run
from stepwell_scheduler.a2a_api.parts import data_part, reply_parts
from stepwell_scheduler.a2a_api.sizes import convert
from stepwell_scheduler.app.client_call import ClientCall
from stepwell_scheduler.app.conversation.questions import questions_of
from stepwell_scheduler.app.conversation.replies import failure_of, reply_of
from stepwell_scheduler.app.end_users.keys import MESSAGES
from stepwell_scheduler.app.segments import labels_of

STATES = {
    run_pb2.RUN_STATE_QUEUED: a2a.TASK_STATE_SUBMITTED,
    run_pb2.RUN_STATE_RUNNING: a2a.TASK_STATE_WORKING,
    run_pb2.RUN_STATE_PAUSED: a2a.TASK_STATE_INPUT_REQUIRED,
    run_pb2.RUN_STATE_SUCCEEDED: a2a.TASK_STATE_COMPLETED,
    run_pb2.RUN_STATE_FAILED: a2a.TASK_STATE_FAILED,
    run_pb2.RUN_STATE_CANCELLED: a2a.TASK_STATE_CANCELED,
}
ARTIFACT = "reply"
"""The id and the name of a task's one artifact."""
LABEL = "a2a"
"""The label of a segment that a message opened: that message's `id`, and the `key` that stands for all of it."""

_ROLES = dict.fromkeys(("human", "user"), a2a.ROLE_USER) | dict.fromkeys(("ai", "assistant"), a2a.ROLE_AGENT)


def history_length(request: Any) -> int | None:
    """Give the most messages that a request wants of a task's history, or None for all."""
    if request.history_length < 0:
        raise InvalidArgument(f"historyLength is {request.history_length}; it cannot be negative")
    return int(request.history_length) if request.HasField("history_length") else None


def has_ended(run: Run) -> bool:
    return run.state > run_pb2.RUN_STATE_PAUSED


async def as_task(client: ClientCall, run: Run, length: int | None = None) -> a2a.Task:
    """Takes a run that an operation has given the caller, and the most messages of history to show."""
    task = a2a.Task(id=run.id, context_id=run.session_id, status=await _status(client, run))
    has_reply = run.state == run_pb2.RUN_STATE_SUCCEEDED
    if has_reply and (parts := await convert(len(run.output_json), reply_parts, reply_of(run))):
        task.artifacts.add(artifact_id=ARTIFACT, name=ARTIFACT, parts=parts)
    if run.output_json and length != 0:
        task.history.extend((await _history(client, run))[-(length or 0) :])
    return task


def status_update(task: a2a.Task, status: a2a.TaskStatus) -> a2a.StreamResponse:
    update = a2a.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=status)
    return a2a.StreamResponse(status_update=update)


async def _status(client: ClientCall, run: Run) -> a2a.TaskStatus:
    status, parts = a2a.TaskStatus(state=STATES[run.state], timestamp=run.update_time), []
    if questions := await questions_of(client, run):
        asked = [{"id": q.id, "kind": q.kind, "value": q.value, "mayAnswer": q.may_answer} for q in questions]
        data = await convert(run.ByteSize(), data_part, {"questions": asked})
        parts = [a2a.Part(text="\n\n".join(one.text for one in questions)), data]
    elif run.state == run_pb2.RUN_STATE_FAILED:
        parts = [a2a.Part(text=failure_of(run))]
    if parts:
        status.message.CopyFrom(_message(run, f"{run.id}-status-{run.segment}", a2a.ROLE_AGENT, parts))
        status.message.metadata["reason"] = name_of(run_pb2.RunReason.DESCRIPTOR, run.reason)
    return status


async def _history(client: ClientCall, run: Run) -> list[a2a.Message]:
    """Give what was said in a chat from the task's first message on, as guardrails and the caller's view leave it."""
    output = json.loads(run.output_json)
    if not (isinstance(output, dict) and isinstance(output.get(MESSAGES), list)):
        return []
    opening = labels_of(await client.read_run(run.id, with_labels=True), 1).get(LABEL)
    messages = [one for one in output[MESSAGES] if isinstance(one, dict)]
    ids = [one.get("id") for one in messages]
    if not opening or opening["key"] not in ids:
        return []
    history = []
    for index, one in enumerate(messages[ids.index(opening["key"]) :]):
        role, text = _ROLES.get(str(one.get("type", one.get("role")))), text_of(one.get("content"))
        if role and text:
            id = str(one.get("id") or f"{run.id}-{index}") if index else opening["id"]
            history.append(_message(run, id, role, [a2a.Part(text=text)]))
    return history


def _message(run: Run, id: str, role: a2a.Role, parts: list[a2a.Part]) -> a2a.Message:
    return a2a.Message(message_id=id, context_id=run.session_id, task_id=run.id, role=role, parts=parts)
