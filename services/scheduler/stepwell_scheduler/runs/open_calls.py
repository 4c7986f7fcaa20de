"""Gives a result to each tool call that an earlier run left open, since providers reject a call that has none."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel

from stepwell._tools import failures
from stepwell.errors import RunNotFound
from stepwell.v1 import tool_pb2
from stepwell.v1.journal_pb2 import JournalEntry
from stepwell.v1.run_state_pb2 import ReadRunRequest, RunRef
from stepwell_scheduler import plain
from stepwell_scheduler.calls import exact, outcomes
from stepwell_scheduler.context.run_context import RunContext
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.saver import Saver, address
from stepwell_scheduler.policies.guardrails.screening import Guardrails
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.runs.transcripts import unanswered
from stepwell_scheduler.storage.forgotten import may_have_written
from stepwell_scheduler.storage.journal import read_journal
from stepwell_scheduler.storage.records import ROOT, read_header

_NOT_RUN = "Not run: the request was stopped before this call could finish."
_DELEGATED = "Stopped midway: the request was stopped, and a sub-agent may already have done some or all of this."


class OpenCalls:
    """Closes the open calls that one run finds, each with a truthful result from the journal."""

    def __init__(self, run: RunContext, services: Services) -> None:
        self._run = run
        self._peers = services.peers
        self._bridge = services.bridge
        self._tools = services.settings.tools
        self._guardrails = services.shared(Guardrails)

    async def close_in_root(self, graph: Graph, saver: Saver) -> None:
        """The results are added as pending writes of no task, which LangGraph applies ahead of the new input."""
        checkpoints, earlier_run = self._run.checkpoints, self._run.claim.unfinished_run_id
        record = await checkpoints.get(ROOT)
        if record is None or not (earlier_run or read_header(record).metadata["source"] == "fork"):
            return
        config = address(checkpoints, ROOT, record.id)
        values = (await graph.aget_state(config)).values
        results = await self._missing_results(values if isinstance(values, dict) else {}, earlier_run, record.id)
        appending = (BinaryOperatorAggregate, DeltaChannel)
        writes = [
            (name, new if isinstance(graph.channels[name], appending) else values[name] + new)
            for name, new in results.items()
        ]
        if writes:
            await saver.aput_writes(config, writes, compat.NULL_TASK_ID)

    async def close_in_place(self, values: dict[str, Any], run_id: str) -> bool:
        """Close those in a subgraph's stored values, as it loads them, and say whether there were any."""
        results = await self._missing_results(values, run_id, None)
        values |= {name: values[name] + new for name, new in results.items()}
        return bool(results)

    async def _missing_results(
        self, values: dict[str, Any], run_id: str, checkpoint_id: str | None
    ) -> dict[str, list[Any]]:
        input_json = self._run.claim.spec.input_json
        found = {name: one for name, value in values.items() if (one := unanswered(value, input_json))}
        calls = [call for one in found.values() for call in one.calls]
        entries = await self._read_journal(run_id) if calls and run_id else []
        entries = [one for one in entries if checkpoint_id in (None, one.origin.checkpoint_id)]
        asked = {call["id"] for call in calls} - {""}
        ids = [one.call.id for one in entries if one.origin.model_call_id in asked]
        # A node that calls its tools as functions gives the journal none of the model's ids.
        by_hand = [] if ids else [one for one in entries if not one.origin.model_call_id]
        # A subgraph's entries may be of any of its steps, so their arguments prove nothing.
        made = _by_arguments(calls, by_hand) if checkpoint_id else {}
        is_doubtful = any(may_have_written(one) for one in by_hand if one.call.id not in made.values())
        entries = await self._read_journal(run_id, ids or [*made.values()]) if ids or made else []
        local = {name for name, policy in self._tools.items() if policy.effect == "local"}
        local &= {call["name"] for call in calls}
        had_children = await self._bridge.call(self._had_children(run_id)) if local and run_id else False
        delegating = local if had_children else set()

        def result(call: Any) -> ToolMessage:
            if entry := next((one for one in entries if one.call.id == made.get(id(call))), _by_id(call, entries)):
                return _result(call, entry, delegating)
            text = _DELEGATED if call["name"] in delegating else failures.UNKNOWN if is_doubtful else _NOT_RUN
            return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")

        results: dict[str, list[Any]] = {}
        for name, one in found.items():
            guarded: list[Any] = [await self._guardrails.guard_late_result(self._run, result(it)) for it in one.calls]
            results[name] = one.write(guarded)
        return results

    async def _read_journal(self, run_id: str, call_ids: Sequence[str] = ()) -> Sequence[JournalEntry]:
        return await self._bridge.call(read_journal(self._peers, self._run.checkpoints.session, run_id, call_ids))

    async def _had_children(self, run_id: str) -> bool:
        request = ReadRunRequest(run=RunRef(tenant=self._run.tenant, run_id=run_id), with_deleted=True)
        with contextlib.suppress(RunNotFound):
            return bool((await self._peers.runs.ReadRun(request)).run.run.child_run_ids)
        return False


def _by_id(call: Any, entries: Sequence[JournalEntry]) -> JournalEntry | None:
    asked = call["id"] or None, call["name"]
    matching = [one for one in entries if (one.origin.model_call_id, one.call.tool) == asked]
    same_arguments = [one for one in matching if json.loads(one.call.arguments_json) == call["args"]]
    return (same_arguments or matching)[-1] if matching else None


def _by_arguments(calls: list[Any], entries: Sequence[JournalEntry]) -> dict[int, str]:
    """Map each call's `id()` to the journal's id of the first free entry with its tool and its arguments."""
    made: dict[int, str] = {}
    for call in calls:
        same = (one.call for one in entries if one.call.tool == call["name"] and one.call.id not in made.values())
        if entry := next((one for one in same if json.loads(one.arguments_json) == call["args"]), None):
            made[id(call)] = entry.id
    return made


def _result(call: Any, entry: JournalEntry, delegating: set[str]) -> ToolMessage:
    if kind := entry.outcome.WhichOneof("value"):
        message = outcomes.as_message(entry.outcome, call["name"], call["id"])
        if kind == "result" and not entry.origin.model_call_id:
            with contextlib.suppress(exact.Unrestorable):
                value = outcomes.restore(entry.outcome, None).value
                message.content = value if isinstance(value, str) else plain.to_json(value).decode()
        return message
    cut_off = entry.call.state in (tool_pb2.TOOL_CALL_STATE_RUNNING, tool_pb2.TOOL_CALL_STATE_UNKNOWN)
    unknown = cut_off and entry.call.effect == tool_pb2.TOOL_EFFECT_WRITE
    text = failures.UNKNOWN if unknown else _DELEGATED if entry.delegated or call["name"] in delegating else _NOT_RUN
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
