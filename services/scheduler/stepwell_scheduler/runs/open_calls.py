"""Makes a session fit for its next run, after one that was cut short."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages, convert_to_openai_messages
from langgraph._internal._constants import NULL_TASK_ID
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel

from stepwell._tools import failures
from stepwell.errors import RunNotFound
from stepwell.v1 import tool_pb2
from stepwell.v1.checkpoint_pb2 import StoredWrite
from stepwell.v1.journal_pb2 import JournalEntry, ReadJournalRequest
from stepwell.v1.run_state_pb2 import Claim, ReadRunRequest, RunRef
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import SCOPE
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import Saver, address
from stepwell_scheduler.policies.guardrails.policy import guard_late_result
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage import history as upkeep
from stepwell_scheduler.storage.checkpoints import CheckpointReader
from stepwell_scheduler.storage.forgotten import ForgottenCall, may_have_written, read_forgotten, write_forgotten
from stepwell_scheduler.storage.journal import writes_below
from stepwell_scheduler.storage.records import ROOT, read_header, writes_of

_NOT_RUN = "Not run: the request was stopped before this call could finish."
_DELEGATED = "Stopped midway: the request was stopped, and a sub-agent may already have done some or all of this."


async def undo_runs(claim: Claim, checkpoints: CheckpointReader, current: attributes.SessionAttributes) -> None:
    """Drop the runs' checkpoints, and take back what they did to the attributes."""
    undone = [record async for record in checkpoints.scan(ROOT) if record.run_id in claim.undo_run_ids]
    if undone:
        before = await attributes.as_of(checkpoints, undone[-1])
        after = await attributes.as_of(checkpoints, undone[0], with_changes=True)
        for name in before.keys() | after.keys():
            now = current.stored.get(name)
            if before.get(name) != after.get(name) and now == after.get(name) and not (now and now.pinned):
                if name in before:
                    current[name] = json.loads(before[name].value_json)
                else:
                    del current[name]
    await upkeep.drop_runs(checkpoints, claim.undo_run_ids)


async def forget_undone_writes(scope: Scope) -> list[StoredWrite]:
    """The write that guards what the undone runs have done, as after any other going back."""
    entries = [one for id in scope.claim.undo_run_ids for one in await scope.bridge.call(read_journal(scope, id))]
    for id in scope.claim.undo_run_ids:
        entries += await scope.bridge.call(writes_below(scope.peers, scope.claim.lease.tenant, id))
    undone = [ForgottenCall(one.call.id, one.call.tool, fresh=True) for one in entries if may_have_written(one)]
    if not undone:
        return []
    earlier = await read_forgotten(scope.checkpoints, await scope.checkpoints.get(ROOT), scope.run_id)
    return [write_forgotten(scope.checkpoints, {one.id: one for one in (*earlier, *undone)}.values())]


async def close_open_calls(scope: Scope, graph: Graph, saver: Saver) -> None:
    """Providers reject a conversation in which a tool call has no result, so each open call gets a truthful one.

    They are added as pending writes of no task, which LangGraph applies ahead of the new input.
    """
    claim, record = scope.claim, await scope.checkpoints.get(ROOT)
    if record is None or not (claim.unfinished_run_id or read_header(record).metadata["source"] == "fork"):
        return
    config = address(scope.checkpoints, ROOT, record.id)
    values = (await graph.aget_state(config)).values
    results = await _missing_results(
        scope, values if isinstance(values, dict) else {}, claim.unfinished_run_id, record.id
    )
    appending = (BinaryOperatorAggregate, DeltaChannel)
    writes = [
        (name, new if isinstance(graph.channels[name], appending) else values[name] + new)
        for name, new in results.items()
    ]
    if writes:
        await saver.aput_writes(config, writes, NULL_TASK_ID)


async def close_in_place(values: dict[str, Any], run_id: str) -> bool:
    """The same for a subgraph's stored values, as it loads them. Returns whether it changed any."""
    results = await _missing_results(scope, values, run_id, None) if (scope := SCOPE.get()) else {}
    values |= {name: values[name] + new for name, new in results.items()}
    return bool(results)


async def drop_unreadable_checkpoint(scope: Scope) -> None:
    """A state that its pydantic model refuses is stored before any task reads it, and would fail every later run."""
    record = await scope.checkpoints.get(ROOT)
    if record is not None and record.run_id == scope.claim.lease.run_id and not writes_of(record):
        await scope.checkpoints.drop([record])


async def _missing_results(
    scope: Scope, values: dict[str, Any], run_id: str, checkpoint_id: str | None
) -> dict[str, list[Any]]:
    open_calls = {
        name: calls for name, value in values.items() if (calls := _open_calls(value, scope.claim.spec.input_json))
    }
    entries = await scope.bridge.call(read_journal(scope, run_id)) if open_calls and run_id else []
    asked = {call["id"] for calls in open_calls.values() for call in calls}
    ids = [
        one.call.id
        for one in entries
        if checkpoint_id in (None, one.origin.checkpoint_id) and one.origin.model_call_id in asked
    ]
    entries = await scope.bridge.call(read_journal(scope, run_id, ids)) if ids else []
    local = {name for name, policy in scope.settings.tools.items() if policy.effect == "local"}
    local &= {call["name"] for calls in open_calls.values() for call in calls}
    had_children = await scope.bridge.call(_had_children(scope, run_id)) if local and run_id else False
    delegating = local if had_children else set()
    results: dict[str, list[Any]] = {}
    for name, calls in open_calls.items():
        messages = [await guard_late_result(_result(call, entries, delegating)) for call in calls]
        results[name] = convert_to_openai_messages(messages) if isinstance(values[name][-1], dict) else messages
    return results


def _open_calls(messages: object, input_json: str) -> list[Any]:
    """The last reply's calls that have no result, unless the new input brings one."""
    answered = set()
    for message in reversed(messages) if isinstance(messages, list) else ():
        if isinstance(message, dict) and "role" in message:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                (message,) = convert_to_messages([{"content": ""} | message])
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
            continue
        calls = [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []
        brought = input_json if '"tool_call_id"' in input_json else ""
        return [
            call
            for call in calls
            if call["id"] and call["id"] not in answered and json.dumps(call["id"]) not in brought
        ]
    return []


async def read_journal(scope: Scope, run_id: str, call_ids: Sequence[str] = ()) -> Sequence[JournalEntry]:
    """All of a run's calls, or those that are named, with their outcomes."""
    request = ReadJournalRequest(session=scope.checkpoints.session, run_id=run_id, call_ids=call_ids)
    return (await scope.peers.journal.ReadJournal(request)).entries


async def _had_children(scope: Scope, run_id: str) -> bool:
    request = ReadRunRequest(run=RunRef(tenant=scope.claim.lease.tenant, run_id=run_id))
    with contextlib.suppress(RunNotFound):
        return bool((await scope.peers.runs.ReadRun(request)).run.run.child_run_ids)
    return False


def _result(call: Any, entries: Sequence[JournalEntry], delegating: set[str]) -> ToolMessage:
    matching = [one for one in entries if (one.origin.model_call_id, one.call.tool) == (call["id"], call["name"])]
    same_arguments = [one for one in matching if json.loads(one.call.arguments_json) == call["args"]]
    entry = (same_arguments or matching or [JournalEntry()])[-1]
    if entry.outcome.WhichOneof("value"):
        return outcomes.as_message(entry.outcome, call["name"], call["id"])
    cut_off = entry.call.state in (tool_pb2.TOOL_CALL_STATE_RUNNING, tool_pb2.TOOL_CALL_STATE_UNKNOWN)
    unknown = cut_off and entry.call.effect == tool_pb2.TOOL_EFFECT_WRITE
    text = failures.UNKNOWN if unknown else _DELEGATED if entry.delegated or call["name"] in delegating else _NOT_RUN
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
