"""What `run_agent` reaches through a run's config."""

import asyncio
import concurrent.futures
import itertools
import json
import math
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from stepwell._wire import ids, user_json
from stepwell.agents._children import AgentResult
from stepwell.errors import ChildLimitReached, InvalidArgument, RunNotFound
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import RunSpec, StartChildRequest
from stepwell.v1.trace_pb2 import STEP_KIND_UNSPECIFIED
from stepwell_scheduler import plain
from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.call import Call, current_config, note_delegation, run_chain
from stepwell_scheduler.calls.stopping import Refused, check_latch
from stepwell_scheduler.concurrency.bridge import run_blocking, wait
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.secrets import seal
from stepwell_scheduler.policies.budgets.family import lineage_of
from stepwell_scheduler.policies.idle.clock import pause_idle_clocks
from stepwell_scheduler.policies.journal.repeats import RepeatGuard
from stepwell_scheduler.policies.slots.policy import free_slot
from stepwell_scheduler.policies.tracing.exchanges import note_exchange
from stepwell_scheduler.runs.children.waiting import Waits
from stepwell_scheduler.storage.records import ROOT


def _occurrences(scope: Scope) -> defaultdict[tuple[object, ...], Iterator[int]]:
    return defaultdict(itertools.count)


class Starter:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def run(self, agent: str, input: Any, key: str | None, context: Any) -> AgentResult:
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("run_agent would block the event loop that its child needs; use `await arun_agent`")
        with self._scope.bridge.spare_thread():
            return run_blocking(self.arun(agent, input, key, context))

    async def arun(self, agent: str, input: Any, key: str | None, context: Any) -> AgentResult:
        if not isinstance(agent, str) or not isinstance(key, str | None):
            raise InvalidArgument("a child's agent and key must be strings")
        call = Call(self._scope, STEP_KIND_UNSPECIFIED, plain.to_text(agent), current_config(), input)
        request = self._request(call, key, context)
        note_delegation()
        result: AgentResult = await run_chain(
            [pause_idle_clocks, check_latch, note_exchange], call, lambda: self._await_end(call, request)
        )
        return result

    async def _await_end(self, call: Call, request: StartChildRequest) -> AgentResult:
        scope = self._scope
        forgotten = await scope.part(RepeatGuard).forgotten()
        request.spec.lineage.forgotten_calls.update({one.id: one.tool for one in forgotten if one.fresh})
        # For good: the steps that such a tool goes on to make take slots of their own.
        for outer in call.enclosing():
            free_slot(outer)
        following = scope.bridge.start(scope.part(Waits).follow(call, request))
        scope.latch.tripped.add_done_callback(lambda _: following.cancel())
        try:
            result = _result(await wait(following))
        except RunNotFound:
            result = AgentResult(request.run.id, None, "the run was deleted")
        except (asyncio.CancelledError, concurrent.futures.CancelledError):
            task = asyncio._get_running_loop() and asyncio.current_task()
            if scope.latch.stop is None or (task and task.cancelling()):
                raise
            raise Refused from None
        if scope.latch.stop is not None:
            raise Refused
        return result

    def _request(self, call: Call, key: str | None, context: Any) -> StartChildRequest:
        scope, agent, lease, lineage = self._scope, call.step.name, self._scope.claim.lease, lineage_of(self._scope)
        if lineage.depth >= lineage.max_depth:
            raise ChildLimitReached(
                f"child runs nest at most {lineage.max_depth} deep; raise agents.{lineage.root_agent}.max_depth"
            )
        spec = RunSpec(input_json=_checked("the input", call.input), role=scope.claim.spec.role, lineage=lineage)
        spec.lineage.depth += 1
        spec.stream = scope.claim.spec.stream
        if scope.claim.spec.HasField("submitter"):
            spec.submitter.CopyFrom(scope.claim.spec.submitter)
        if context is not None:
            spec.context_json = _checked("the context", context)
        name = plain.to_json([call.input, context] if key is None else key, sort=True).decode()
        session = self._session_for(call, ids.digest(agent, name).hex())
        run = run_pb2.Run(id=ids.derive_run_id(lease.tenant, session, "child"), agent=agent, session_id=session)
        spec.sealed_secrets = seal(scope.secrets, run.id, scope.settings)
        timeout = scope.settings.agents[agent].timeout if agent in scope.settings.agents else None
        return StartChildRequest(
            lease=lease,
            run=run,
            spec=spec,
            timeout_ms=math.ceil(1000 * (timeout or 0)),
            parent_span_id=call.parent.step.id if call.parent else scope.recorder.span_id,
            parent_checkpoint_id=scope.checkpoints.cache.latest.get(ROOT, ""),
            max_children=scope.agent.settings.max_children,
        )

    def _session_for(self, call: Call, fingerprint: str) -> str:
        """As with a journalled call, the id is the same whenever the task runs again."""
        lease, (task, attempt) = self._scope.claim.lease, call.task_and_attempt()
        key = task, attempt, fingerprint
        occurrence = tries.draw(key, None, self._scope.part(_occurrences)[key].__next__).number
        tries.note_effects(call.where)
        seed, home = ids.digest(lease.run_id, task, fingerprint, occurrence), ids.partition_of_run(lease.run_id)
        # In its parent's partition, where one script can change both. One id in 256 falls there.
        names = (str(uuid.UUID(bytes=ids.digest(seed.hex(), salt), version=4)) for salt in itertools.count())
        return next(name for name in names if ids.partition_of(lease.tenant, name) == home)


def _checked(field: str, value: Any) -> str:
    user_json.parse(field, text := plain.to_json(value).decode())
    return text


def _result(run: run_pb2.Run) -> AgentResult:
    if run.state == run_pb2.RUN_STATE_CANCELLED:
        return AgentResult(run.id, None, "the run was cancelled")
    if run.state == run_pb2.RUN_STATE_FAILED:
        return AgentResult(run.id, None, f"{run.error.type}: {run.error.message}")
    if not run.HasField("output_json"):
        return AgentResult(run.id, None, "the run succeeded, but its output can no longer be read")
    return AgentResult(run.id, json.loads(run.output_json))
