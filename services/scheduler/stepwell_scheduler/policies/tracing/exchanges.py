"""Records a run's exchanges in its trace: what its graph asked, and what it got. A replay answers from these."""

import json
import time
from contextvars import ContextVar
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from stepwell._config import Settings
from stepwell._wire.ids import digest
from stepwell.v1 import recording_pb2 as pb
from stepwell.v1.assistant_pb2 import Assistant
from stepwell.v1.run_state_pb2 import Identity, RunSpec
from stepwell.v1.trace_pb2 import CONTENT_FULL
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import Call, StoreCall
from stepwell_scheduler.calls.chain import Next
from stepwell_scheduler.calls.identity import TaskRun
from stepwell_scheduler.calls.model_call import ModelCall
from stepwell_scheduler.calls.tool_call import ToolCall
from stepwell_scheduler.context.run_context import AgentSpec, RunContext
from stepwell_scheduler.policies.policy import Links, Policy

RECORDING_FORMAT = 1
OUTCOME = b"o"
"""The first byte of a blob that holds a CallOutcome."""

_IN_A_TOOL = ContextVar("stepwell_in_a_recorded_tool", default=False)
"""Whether a recorded tool is under way. Its fallback runs there too, though not as its child."""


class ExchangeRecorder(Policy):
    """Records each call as the graph sees it, outside every policy that could change it."""

    @classmethod
    def applies_to(cls, agent: AgentSpec, settings: Settings) -> bool:
        return (agent.settings.trace_content or settings.traces.content) == "full"

    def links(self) -> Links:
        return Links(model=_record, tool=_record, child=_record, store=_record)


def kind_of(call: Call) -> pb.ExchangeKind.ValueType:
    match call:
        case ModelCall():
            return pb.EXCHANGE_KIND_MODEL
        case ToolCall():
            return pb.EXCHANGE_KIND_TOOL
        case StoreCall():
            return pb.EXCHANGE_KIND_STORE
    return pb.EXCHANGE_KIND_CHILD


def runs_in_a_replay(call: Call) -> bool:
    """Such a tool changes only the graph's state, or hands work to a sub-agent whose own calls are recorded."""
    return isinstance(call, ToolCall) and call.effect == "local" and not call.hosted


def record_settings(run: RunContext) -> None:
    spec = run.claim.spec
    texts = {"context": spec.context_json, "config": spec.config_json, "claims": spec.submitter.claims_json}
    given = {name: json.loads(text) for name, text in texts.items() if text}
    if spec.HasField("assistant"):
        given["assistant"] = MessageToDict(spec.assistant)
    if given := given | ({"submitter": spec.submitter.user_id} if spec.submitter.user_id else {}):
        _record_given(run, pb.EXCHANGE_KIND_SETTINGS, "", None, given)


def record_answers(run: RunContext, answers: Command[Any] | None) -> None:
    given = answers.resume if answers and isinstance(answers.resume, dict) else {}
    for question in run.claim.answers:
        if question.interrupt.id in given:
            task, asked = f"{question.interrupt.id}/{question.answered}", json.loads(question.interrupt.value_json)
            _record_given(run, pb.EXCHANGE_KIND_ANSWER, task, asked, given[question.interrupt.id])


def record_steer(run: RunContext, place: str, steer_id: str, key: str, messages: list[Any]) -> None:
    given = {"id": steer_id, "key": key, "messages": messages}
    _record_given(run, pb.EXCHANGE_KIND_STEER, f"{steer_id}/{place}", place, given)


async def _record(call: Call, next: Next) -> Any:
    """What happens inside a recorded call is not needed."""
    if _IN_A_TOOL.get() or runs_in_a_replay(call) or not all(map(runs_in_a_replay, call.ancestors())):
        return await next()
    trace = call.run.trace
    exchange = pb.Exchange(kind=kind_of(call), name=call.step.name, node=call.step.node, asked_ns=call.since)
    # Arguments that a guardrail will redact or block must not be stored first.
    is_guarded = isinstance(call, ToolCall) and bool(call.run.agent.settings.guardrails)
    call.asked = call.input, b"" if is_guarded else trace.keep(call.input)
    inside = _IN_A_TOOL.set(True) if isinstance(call, ToolCall) else None
    try:
        result = await next()
    except GraphInterrupt:
        raise
    except Exception as error:
        _finish(call, exchange, trace.keep_bytes(OUTCOME + outcomes.of_exception(error).SerializeToString()))
        raise
    finally:
        if inside:
            _IN_A_TOOL.reset(inside)
    if isinstance(call, ToolCall) and (call.writes or not _is_plain(result)):
        outcome = outcomes.of_result(outcomes.Result(result, call.writes, 0), as_tree=False)
        _finish(call, exchange, trace.keep_bytes(OUTCOME + outcome.SerializeToString()))
    else:
        _finish(call, exchange, trace.keep(call.output(result)))
    return result


def _finish(call: Call, exchange: pb.Exchange, got_ref: bytes) -> None:
    task, visit = TaskRun.of(call)
    exchange.task, exchange.visit = digest(task)[:8], bytes.fromhex(visit)[:4]
    exchange.asked_ref = call.asked[1] or (call.input_ref() if call.input == call.asked[0] else b"")
    exchange.got_ref = got_ref
    call.run.trace.exchange(exchange)


def _record_given(run: RunContext, kind: pb.ExchangeKind.ValueType, task: str, asked: object, got: object) -> None:
    if (trace := run.trace).content == CONTENT_FULL:
        exchange = pb.Exchange(kind=kind, asked_ref=trace.keep(asked), got_ref=trace.keep(got), asked_ns=time.time_ns())
        exchange.task, exchange.visit = digest(kind, task)[:8], digest(run.claim.lease.epoch)[:4]
        trace.exchange(exchange)


def as_spec(given: dict[str, Any]) -> RunSpec:
    """Give back the settings that `record_settings` recorded."""
    return RunSpec(
        config_json=json.dumps(given.get("config", {})),
        context_json=json.dumps(given.get("context")),
        assistant=ParseDict(given.get("assistant", {}), Assistant()),
        submitter=Identity(user_id=given.get("submitter", ""), claims_json=json.dumps(given.get("claims", {}))),
    )


def _is_plain(result: Any) -> bool:
    """Say whether its JSON, which its step holds anyway, is enough to make it again."""
    return type(result) is str or (type(result) is ToolMessage and result.artifact is None)
