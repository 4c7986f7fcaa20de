"""What `run_agent` reaches through a run's config."""

import asyncio
import concurrent.futures
import itertools
import json
import math
import uuid
from typing import Any

from stepwell._wire import ids, user_json
from stepwell.agents._children import AgentResult
from stepwell.errors import ChildLimitReached, InvalidArgument, RunNotFound
from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import RunSpec, StartChildRequest
from stepwell_scheduler import plain
from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.call import Call, ChildCall
from stepwell_scheduler.calls.identity import CallKeys
from stepwell_scheduler.calls.stopping import Refused, refuse_if_stopped
from stepwell_scheduler.concurrency.blocking import run_blocking, wait
from stepwell_scheduler.context.secrets import seal
from stepwell_scheduler.engine.active_run import ActiveRun, current_config
from stepwell_scheduler.engine.langchain_calls import note_delegation
from stepwell_scheduler.policies.budgets.family import lineage_of
from stepwell_scheduler.policies.journal.run_journal import RunJournal
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.policies.slots.pools import Slots
from stepwell_scheduler.runs.children.waiting import ChildRunServices, ChildWaits


class ChildStarter:
    """Starts one run's children, and waits for each."""

    def __init__(self, active: ActiveRun, services: Services, children: ChildRunServices) -> None:
        self._active = active
        self._run = active.context
        self._services = services
        self._keys = CallKeys()
        self._waits = ChildWaits(active.context, services, children)

    def run(self, agent: str, input: Any, key: str | None, context: Any) -> AgentResult:
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("run_agent would block the event loop that its child needs; use `await arun_agent`")
        with self._active.bridge.spare_thread():
            return run_blocking(self.arun(agent, input, key, context))

    async def arun(self, agent: str, input: Any, key: str | None, context: Any) -> AgentResult:
        if not isinstance(agent, str) or not isinstance(key, str | None):
            raise InvalidArgument("a child's agent and key must be strings")
        call = ChildCall(self._run, self._active.call_site(current_config()), plain.to_text(agent), input)
        request = self._request(call, key, context)
        note_delegation()
        result: AgentResult = await self._active.chains.child.run(call, lambda: self._await_end(call, request))
        return result

    async def _await_end(self, call: Call, request: StartChildRequest) -> AgentResult:
        stop = self._run.stop
        journal = self._services.per_run(RunJournal).of(self._run)
        # The child's id rests on its input, and that may rest on what the task's tools have returned.
        await journal.reports.flush(call.site.durable_task_id)
        forgotten = await journal.repeats.forgotten()
        request.spec.lineage.forgotten_calls.update({one.id: one.tool for one in forgotten if one.fresh})
        # For good: the steps that such a tool goes on to make take slots of their own.
        for outer in call.enclosing():
            self._services.shared(Slots).free(outer)
        following = self._active.bridge.start(self._waits.follow(call, request))
        stop.when_set.add_done_callback(lambda _: following.cancel())
        try:
            result = _result(await wait(following))
        except RunNotFound:
            result = AgentResult(request.run.id, None, "the run was deleted")
        except (asyncio.CancelledError, concurrent.futures.CancelledError):
            task = asyncio._get_running_loop() and asyncio.current_task()
            if not stop.is_set or (task and task.cancelling()):
                raise
            raise Refused from None
        refuse_if_stopped(call)
        return result

    def _request(self, call: Call, key: str | None, context: Any) -> StartChildRequest:
        parent, agent, settings, lineage = self._run, call.step.name, self._services.settings, lineage_of(self._run)
        if lineage.depth >= lineage.max_depth:
            raise ChildLimitReached(
                f"child runs nest at most {lineage.max_depth} deep; raise agents.{lineage.root_agent}.max_depth"
            )
        spec = RunSpec(input_json=_checked("the input", call.input), role=parent.claim.spec.role, lineage=lineage)
        spec.lineage.depth += 1
        spec.stream = parent.claim.spec.stream
        if parent.claim.spec.HasField("submitter"):
            spec.submitter.CopyFrom(parent.claim.spec.submitter)
        if context is not None:
            spec.context_json = _checked("the context", context)
        session = self._session_for(call, [call.input, context] if key is None else key)
        run = run_pb2.Run(id=ids.derive_run_id(parent.tenant, session, "child"), agent=agent, session_id=session)
        spec.sealed_secrets = seal(parent.secrets, run.id, settings.secrets_key)
        timeout = settings.agents[agent].timeout if agent in settings.agents else None
        return StartChildRequest(
            lease=parent.claim.lease,
            run=run,
            spec=spec,
            timeout_ms=math.ceil(1000 * (timeout or 0)),
            parent_span_id=call.parent.step.id if call.parent else parent.trace.span_id,
            parent_checkpoint_id=parent.checkpoints.latest_id,
            max_children=parent.agent.settings.max_children,
        )

    def _session_for(self, call: Call, request: object) -> str:
        """As with a journalled call, the id is the same whenever the task runs again."""
        key = self._keys.draw(call, plain.to_json(request, sort=True).decode())
        tries.record(key.work)
        tries.note_effects(call.site.configurable)
        seed = ids.digest(self._run.id, key.task, key.fingerprint, key.occurrence)
        # In its parent's partition, where one script can change both. One id in 256 falls there.
        home = ids.partition_of_run(self._run.id)
        names = (str(uuid.UUID(bytes=ids.digest(seed.hex(), salt), version=4)) for salt in itertools.count())
        return next(name for name in names if ids.partition_of(self._run.tenant, name) == home)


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
