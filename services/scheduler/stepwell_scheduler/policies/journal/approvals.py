"""Sees that a call which a person has approved runs as it was approved, or that its run says why not."""

import json
from collections.abc import Mapping, Sequence

from stepwell._wire.ids import digest
from stepwell.errors import IncompatibleAgent
from stepwell.v1 import tool_pb2
from stepwell.v1.journal_pb2 import CallOrigin, JournalEntry
from stepwell.v1.run_pb2 import RUN_REASON_ERROR, RunError
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.stop_signal import Stop
from stepwell_scheduler.storage.releases import failure

_ENDED = (tool_pb2.TOOL_CALL_STATE_FINISHED, tool_pb2.TOOL_CALL_STATE_FAILED, tool_pb2.TOOL_CALL_STATE_UNKNOWN)


def describe_origin(call: ToolCall, origin: CallOrigin) -> None:
    """Records what a later version of the agent is checked against."""
    origin.namespace = call.site.durable_namespace
    origin.schema_digest = digest(call.schema)
    origin.parameters[:] = json.loads(call.schema or "{}").get("properties", ())
    origin.in_tool_node = call.step.name in (call.graph_tools() or ())
    origin.outer_call_ids[:] = [outer.step.call_id for outer in call.ancestors() if outer.step.call_id]


def is_waiting_to_run(entry: JournalEntry) -> bool:
    is_approved = entry.call.approval.state == tool_pb2.APPROVAL_STATE_APPROVED
    return is_approved and entry.call.state == tool_pb2.TOOL_CALL_STATE_SUSPENDED


def still_to_run(entries: Sequence[JournalEntry]) -> dict[str, JournalEntry]:
    """Give the approved calls that the graph must ask for again, by id.

    A call inside a tool that will not be entered again, as after a person's verdict on it, ends with that tool.
    """
    ended = {entry.call.id for entry in entries if entry.call.state in _ENDED}
    return {
        entry.call.id: entry
        for entry in entries
        if is_waiting_to_run(entry) and not entry.delegated and ended.isdisjoint(entry.origin.outer_call_ids)
    }


def differs(entry: JournalEntry, schema: str) -> bool:
    """Say whether the call was asked for under another schema."""
    return bool(schema) and entry.origin.schema_digest not in (b"", digest(schema))


def mismatch(entry: JournalEntry, schema: str) -> str | None:
    """Say why a tool with this schema would not get the call's arguments as a person saw them."""
    arguments = json.loads(entry.call.approval.edited_arguments_json or entry.call.arguments_json)
    if not differs(entry, schema) or not isinstance(arguments, dict):
        return None
    parameters = json.loads(schema)
    if lost := (arguments.keys() & set(entry.origin.parameters)) - parameters.get("properties", {}).keys():
        return f"the tool no longer takes {min(lost)!r}"
    if new := set(parameters.get("required", ())) - arguments.keys():
        return f"the tool now needs {min(new)!r}"
    return None


def passed_over(waiting: Mapping[str, JournalEntry], task_id: str) -> Stop | None:
    """Give the stop for a task that has finished while an approved call was waiting in it, or in a subgraph of it."""
    for entry in list(waiting.values()):
        if entry.origin.task_id == task_id or task_id in entry.origin.namespace:
            return incompatible(entry, "its node ended without making it; the tool or the node may have changed")
    return None


def incompatible(entry: JournalEntry, cause: str) -> Stop:
    message = (
        f"the approved call {entry.call.id} of {entry.call.tool!r} was not run: {cause}; "
        "bring back the version that asked and retry the run, or send a new message"
    )
    return Stop(failure(RUN_REASON_ERROR, RunError(type=IncompatibleAgent.__name__, message=message)))
