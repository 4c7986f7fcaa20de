"""Makes a session fit for its next run, after one that was cut short."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph._internal._constants import NULL_TASK_ID
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel

from stepwell.v1 import tool_pb2
from stepwell.v1.journal_pb2 import JournalEntry, ReadJournalRequest
from stepwell.v1.run_state_pb2 import Claim
from stepwell_scheduler.agents import Graph
from stepwell_scheduler.bridge import Bridge
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.checkpoints import upkeep
from stepwell_scheduler.checkpoints.archive import Archive
from stepwell_scheduler.checkpoints.records import ROOT, read_header
from stepwell_scheduler.checkpoints.saver import Saver, address
from stepwell_scheduler.peers import Peers
from stepwell_scheduler.runs import attributes

_NOT_RUN = "Not run: the request was stopped before this call could finish."


async def undo_runs(claim: Claim, archive: Archive, current: attributes.SessionAttributes) -> None:
    """Drop the runs' checkpoints, and take back what they did to the attributes."""
    undone = [record async for record in archive.scan(ROOT) if record.run_id in claim.undo_run_ids]
    if undone:
        before = await attributes.as_of(archive, undone[-1])
        after = await attributes.as_of(archive, undone[0], with_changes=True)
        for name in before.keys() | after.keys():
            now = current.stored.get(name)
            if before.get(name) != after.get(name) and now == after.get(name) and not (now and now.pinned):
                if name in before:
                    current[name] = json.loads(before[name].value_json)
                else:
                    del current[name]
    await upkeep.drop_runs(archive, claim.undo_run_ids)


async def close_open_calls(claim: Claim, graph: Graph, saver: Saver, peers: Peers, bridge: Bridge) -> None:
    """Providers reject a conversation in which a tool call has no result, so each open call gets a truthful one.

    They are added as pending writes of no task, which LangGraph applies ahead of the new input.
    """
    archive = await saver.archive(claim.lease.session_id)
    record = await archive.get(ROOT)
    if record is None or not (claim.unfinished_run_id or read_header(record).metadata["source"] == "fork"):
        return
    config = address(archive, ROOT, record.id)
    values = (await graph.aget_state(config)).values
    channels = values.items() if isinstance(values, dict) else ()
    open_calls = {name: calls for name, value in channels if (calls := _open_calls(value, claim.spec.input_json))}
    if not open_calls:
        return
    entries = await bridge.call(_read_journal(peers, archive, claim.unfinished_run_id))
    writes = []
    for name, calls in open_calls.items():
        results = [_result(call, entries, record.id) for call in calls]
        appends = isinstance(graph.channels[name], BinaryOperatorAggregate | DeltaChannel)
        writes.append((name, results if appends else [*values[name], *results]))
    await saver.aput_writes(config, writes, NULL_TASK_ID)


def _open_calls(messages: object, input_json: str) -> list[Any]:
    """The last reply's calls that have no result, unless the new input brings one."""
    answered = set()
    for message in reversed(messages) if isinstance(messages, list) else ():
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
            continue
        calls = [*message.tool_calls, *message.invalid_tool_calls] if isinstance(message, AIMessage) else []
        brings_results = '"tool_call_id"' in input_json
        return [
            call
            for call in calls
            if call["id"]
            and call["id"] not in answered
            and not (brings_results and json.dumps(call["id"]) in input_json)
        ]
    return []


async def _read_journal(peers: Peers, archive: Archive, run_id: str) -> Sequence[JournalEntry]:
    if not run_id:
        return []
    request = ReadJournalRequest(session=archive.session, run_id=run_id, with_outcomes=True)
    return (await peers.journal.ReadJournal(request)).entries


def _result(call: Any, entries: Sequence[JournalEntry], checkpoint_id: str) -> BaseMessage:
    place = call["id"], call["name"], checkpoint_id
    matching = [one for one in entries if (one.origin.model_call_id, one.call.tool, one.origin.checkpoint_id) == place]
    same_arguments = [one for one in matching if json.loads(one.call.arguments_json) == call["args"]]
    entry = (same_arguments or matching or [JournalEntry()])[-1]
    if entry.outcome.WhichOneof("value"):
        return outcomes.as_message(entry.outcome, call["name"], call["id"])
    cut_off = entry.call.state in (tool_pb2.TOOL_CALL_STATE_RUNNING, tool_pb2.TOOL_CALL_STATE_UNKNOWN)
    unknown = cut_off and entry.call.effect == tool_pb2.TOOL_EFFECT_WRITE
    text = outcomes.UNKNOWN if unknown else _NOT_RUN
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
