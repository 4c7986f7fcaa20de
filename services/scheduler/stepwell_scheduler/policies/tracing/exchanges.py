"""Notes a run's exchanges in its trace: what its graph asked, and what it got."""

import json
import time
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.store.base import Item, Op, PutOp, Result
from langgraph.types import Command

from stepwell._wire.ids import digest
from stepwell.v1 import recording_pb2 as pb
from stepwell.v1.journal_pb2 import CallOutcome
from stepwell.v1.run_state_pb2 import Identity, RunSpec
from stepwell.v1.trace_pb2 import CONTENT_FULL, STEP_KIND_UNSPECIFIED
from stepwell_scheduler.calls import outcomes
from stepwell_scheduler.calls.call import SHARED_WORKER, Call, ModelCall, Next, ToolCall, current_config
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.engine.store import Store
from stepwell_scheduler.replay.tape import OUTCOME

_IN_A_TOOL = ContextVar("stepwell_in_a_recorded_tool", default=False)
"""Its fallback runs there too, though not as its child."""


def kind_of(call: Call) -> pb.ExchangeKind.ValueType:
    if isinstance(call, ModelCall):
        return pb.EXCHANGE_KIND_MODEL
    return pb.EXCHANGE_KIND_TOOL if isinstance(call, ToolCall) else pb.EXCHANGE_KIND_CHILD


def runs_in_a_replay(call: Call) -> bool:
    """Such a tool changes only the graph's state, or hands work to a sub-agent whose own calls are recorded."""
    return isinstance(call, ToolCall) and call.effect == "local" and not call.hosted


async def note_exchange(call: Call, next: Next, kind: pb.ExchangeKind.ValueType | None = None) -> Any:
    """The link that stands outside every policy. What happens inside a recorded call is not needed."""
    capture = call.scope.recorder.capture
    is_inside = _IN_A_TOOL.get() or not all(map(runs_in_a_replay, call.ancestors()))
    if capture.content != CONTENT_FULL or is_inside or runs_in_a_replay(call):
        return await next()
    exchange = pb.Exchange(kind=kind or kind_of(call), name=call.step.name, node=call.step.node, asked_ns=call.since)
    # Arguments that a guardrail will redact or block must not be stored first.
    is_guarded = isinstance(call, ToolCall) and bool(call.scope.agent.settings.guardrails)
    call.asked = call.input, b"" if is_guarded else capture.keep(call.input)
    inside = _IN_A_TOOL.set(True) if isinstance(call, ToolCall) else None
    try:
        result = await next()
    except GraphInterrupt:
        raise
    except Exception as error:
        _note(call, exchange, _outcome(call, outcomes.of_exception(error)))
        raise
    finally:
        if inside:
            _IN_A_TOOL.reset(inside)
    if isinstance(call, ToolCall) and (call.writes or not _is_plain(result)):
        _note(call, exchange, _outcome(call, outcomes.of_result(outcomes.Result(result, call.writes, 0))))
    else:
        _note(call, exchange, capture.keep(call.output(result)))
    return result


def note_settings(scope: Scope) -> None:
    spec = scope.claim.spec
    texts = {"context": spec.context_json, "config": spec.config_json, "claims": spec.submitter.claims_json}
    given = {name: json.loads(text) for name, text in texts.items() if text}
    if given := given | ({"submitter": spec.submitter.user_id} if spec.submitter.user_id else {}):
        _note_given(scope, pb.EXCHANGE_KIND_SETTINGS, "", None, given)


def as_spec(given: dict[str, Any]) -> RunSpec:
    """The settings that `note_settings` noted."""
    return RunSpec(
        config_json=json.dumps(given.get("config", {})),
        context_json=json.dumps(given.get("context")),
        submitter=Identity(user_id=given.get("submitter", ""), claims_json=json.dumps(given.get("claims", {}))),
    )


def note_answers(scope: Scope, answers: Command[Any] | None) -> None:
    given = answers.resume if answers and isinstance(answers.resume, dict) else {}
    for question in scope.claim.answers:
        if question.interrupt.id in given:
            task, asked = f"{question.interrupt.id}/{question.answered}", json.loads(question.interrupt.value_json)
            _note_given(scope, pb.EXCHANGE_KIND_ANSWER, task, asked, given[question.interrupt.id])


class NotedStore(Store):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope.peers.store, scope.claim.lease.tenant, scope.bridge)
        self._scope = scope

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        results = await super().abatch(ops := list(ops))
        for op, result in zip(ops, results, strict=True):
            if not (isinstance(op, PutOp) or SHARED_WORKER.get()):

                async def found(result: Result = result) -> Any:
                    return _plain_result(result)

                await note_exchange(store_call(self._scope, op), found, pb.EXCHANGE_KIND_STORE)
        return results


def store_call(scope: Scope, op: Op) -> Call:
    name = type(op).__name__.removesuffix("Op").lower()
    return Call(scope, STEP_KIND_UNSPECIFIED, name, current_config(), op._asdict())


def _plain_result(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_plain_result, result))
    return result.dict() if isinstance(result, Item) else result


def _is_plain(result: Any) -> bool:
    """Whether its JSON, which its step holds anyway, is enough to make it again."""
    return type(result) is str or (type(result) is ToolMessage and result.artifact is None)


def _outcome(call: Call, outcome: CallOutcome) -> bytes:
    return call.scope.recorder.capture.put_leaf(OUTCOME + outcome.SerializeToString())


def _note(call: Call, exchange: pb.Exchange, got_ref: bytes) -> None:
    task, attempt = call.task_and_attempt()
    exchange.task, exchange.visit = digest(task)[:8], digest(call.scope.claim.lease.epoch, attempt)[:4]
    exchange.asked_ref = call.asked[1] or (call.input_ref() if call.input == call.asked[0] else b"")
    exchange.got_ref = got_ref
    call.scope.recorder.exchange(exchange)


def _note_given(scope: Scope, kind: pb.ExchangeKind.ValueType, task: str, asked: object, got: object) -> None:
    if (capture := scope.recorder.capture).content == CONTENT_FULL:
        exchange = pb.Exchange(
            kind=kind, asked_ref=capture.keep(asked), got_ref=capture.keep(got), asked_ns=time.time_ns()
        )
        exchange.task, exchange.visit = digest(kind, task)[:8], digest(scope.claim.lease.epoch)[:4]
        scope.recorder.exchange(exchange)
