"""Runs a claimed run's graph, on the graph loop, and says how it ended."""

import functools
import json
import uuid
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.config import get_config
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import RunControl, Runtime
from pydantic import ValidationError

from stepwell._tools.for_graphs import TENANT
from stepwell.agents import _children
from stepwell.errors import DataLost
from stepwell.v1 import run_pb2
from stepwell.v1.journal_pb2 import RaiseFenceRequest, RecallJournalRequest
from stepwell.v1.run_state_pb2 import Outcome, Release
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import SHARED_WORKER
from stepwell_scheduler.context.stop_signal import StopSignal
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, ACTIVE_RUN_KEY, ActiveRun
from stepwell_scheduler.engine.agents import Agent, Graph
from stepwell_scheduler.engine.factories import EXECUTION
from stepwell_scheduler.engine.instrument.queues import note_lineage
from stepwell_scheduler.engine.loopback import ACTING_FOR
from stepwell_scheduler.engine.outputs import output_of, tracked
from stepwell_scheduler.engine.run_config import add_thread_metadata, fit_context, make_config, make_context
from stepwell_scheduler.engine.stream_modes.parts import PartWriter
from stepwell_scheduler.engine.stream_modes.recording import watch_calls
from stepwell_scheduler.engine.stream_modes.steps import record_step
from stepwell_scheduler.engine.upgrades import check_compatible
from stepwell_scheduler.engine.users import acting_for
from stepwell_scheduler.engine.watching import messages_handler
from stepwell_scheduler.policies.guardrails.screening import Guardrails
from stepwell_scheduler.policies.journal.run_journal import RunJournal
from stepwell_scheduler.policies.policy import Services
from stepwell_scheduler.policies.tracing import exchanges
from stepwell_scheduler.runs import recovery, turn, undo
from stepwell_scheduler.runs.open_calls import OpenCalls
from stepwell_scheduler.runs.run_saver import RunSaver
from stepwell_scheduler.runs.run_store import RunStore
from stepwell_scheduler.runs.steering.delivery import steer
from stepwell_scheduler.runs.steering.inbox import RunInbox
from stepwell_scheduler.runs.steering.inputs import as_own_input
from stepwell_scheduler.storage import attributes, details
from stepwell_scheduler.storage.import_marks import check_whole
from stepwell_scheduler.storage.records import INTERRUPT
from stepwell_scheduler.storage.releases import failure, handed_back, paused
from stepwell_scheduler.storage.trace_sink import NOTHING
from stepwell_scheduler.storage.value_terms import value_terms


class _RootControl(RunControl):
    """Tells the root graph, and no other, that its run is draining.

    A subgraph that drained would raise inside the node or tool that called it, which could catch that, or be halfway
    through a write. `RunSaver` stops subgraphs instead.
    """

    def __init__(self, stop: StopSignal) -> None:
        super().__init__()
        self._stop = stop

    def request_drain(self, reason: str = "shutdown") -> None:
        super().request_drain(reason)
        self._stop.is_draining = True

    @property
    def drain_reason(self) -> str | None:
        return super().drain_reason or ("shutdown" if self._stop.is_draining else None)

    @property
    def drain_requested(self) -> bool:
        return self._stop.is_draining and var_child_runnable_config.get() is None


class Driver:
    """Prepares one claim's session, runs its graph, and turns what that streams into events."""

    def __init__(self, active: ActiveRun, agent: Agent, children: _children.ChildStarter, services: Services) -> None:
        self.active = active
        self.output: Any = NOTHING
        self._asked: dict[str, None] | None = None
        """The ids of the interrupts that stopped the graph, in order. A breakpoint has none."""
        self._run = run = active.context
        self._claim = run.claim
        self._agent = agent
        self._inbox = RunInbox(run, services)
        self._chains = active.chains = steer(active, self._inbox)
        self._children = children
        self._peers = services.peers
        self._services = services
        self._guardrails = services.shared(Guardrails)
        self.journal = services.per_run(RunJournal).of(run)
        self._attributes = attributes.SessionAttributes(run.claim.attributes, run.checkpoints)
        self._open_calls = OpenCalls(run, services)
        self._saver = RunSaver(run, self._attributes, self._open_calls, self.journal, self._inbox)

    async def run(self) -> Release:
        """A release to QUEUED means that the graph was asked to stop at a checkpoint, and did."""
        run, claim = self._run, self._claim
        ACTIVE_RUN.set(self.active)
        note_lineage()
        TENANT.set(run.tenant)
        ACTING_FOR.set(acting_for(run.tenant, claim.run.run, claim.spec))
        try:
            if not claim.spec.input_json:
                raise DataLost(f"Redis has lost the input of run {run.id}; submit it again")
            check_whole(claim.lease.session_id, claim.attributes)
            if run.records_details:
                add_thread_metadata(claim)
            handles = {
                attributes.CONFIG_KEY: self._attributes,
                ACTIVE_RUN_KEY: self.active,
                _children.CONFIG_KEY: self._children,
            }
            config = make_config(claim.run.run, claim.spec, handles)
            run.secrets.unseal()
            store, context = RunStore(self.active, self._services), make_context(claim.run.run, claim.spec)
            async with self._agent.graph(EXECUTION, config, self._saver, store, context) as graph:
                return await self._drive(graph, config)
        except GraphDrained:
            return handed_back()
        except GraphRecursionError as error:
            return failure(run_pb2.RUN_REASON_MAX_STEPS, plain.to_error(error, with_traceback=False))
        except BaseException as error:
            if isinstance(error, ValidationError) and self._saver.advanced and not run.stop.is_sealed:
                await recovery.drop_unreadable_checkpoint(run)
            return failure(run_pb2.RUN_REASON_ERROR, plain.to_error(error))

    async def _drive(self, graph: Graph, config: RunnableConfig) -> Release:
        run, claim = self._run, self._claim
        graph = turn.with_breakpoints(graph, claim.spec.turn) if run.records_details else graph
        self.active.graph, self._saver.triggers = graph, graph.trigger_to_nodes.keys()
        if claim.run.checkpoint_id and await self._is_at_breakpoint(graph):
            return paused(run_pb2.RUN_REASON_INTERRUPT)
        await self._inbox.screen()
        release = await self._stream(graph, await self._prepare(graph), config)
        if answers := await recovery.answers_across_edit(claim, release.outcome.questions, run.checkpoints):
            self._asked = None
            release = await self._stream(graph, await self._guardrails.guard_input(run, answers), config)
        return release

    async def _is_at_breakpoint(self, graph: Graph) -> bool:
        run, checkpoints = self._claim.run.run, self._run.checkpoints
        return run.attempt > 1 and await recovery.is_at_unreported_breakpoint(graph, checkpoints, run.segment)

    async def _prepare(self, graph: Graph) -> Any:
        """Put the session in order, and return the graph's input."""
        run, claim, checkpoints, bridge = self._run, self._claim, self._run.checkpoints, self.active.bridge
        if claim.run.run.attempt > 1 or claim.unfinished_run_id:
            await bridge.call(self._fence_earlier_holders())
        if claim.recall_journal:
            bridge.spawn(self._recall_journal())
        if claim.undo_run_ids:
            await undo.undo_runs(claim.undo_run_ids, checkpoints, self._attributes)
            self._saver.forgotten = await undo.forget_undone_writes(claim.undo_run_ids, checkpoints, self._peers)
        if not claim.run.checkpoint_id:
            exchanges.record_settings(run)
            input = await self._guardrails.guard_input(run, json.loads(claim.spec.input_json))
            if input is not None:
                await self._open_calls.close_in_root(graph, self._saver)
            else:
                await recovery.check_continuable(checkpoints)
            if claim.unfinished_run_id and not claim.undo_run_ids:
                checkpoints.mark_cleaned_up()
            # With no input, a run can be asked a question before it has a checkpoint of its own.
            if claim.spec.steers:
                return await as_own_input(graph, checkpoints, input, is_written=claim.input_is_written)
            if input is not None:
                return input
        else:
            await check_compatible(self._agent, graph, checkpoints, claim.run, claim.previous_version)
            self.journal.approved.update(await recovery.approved_calls(run, self._peers))
        await recovery.restore_replies(run, self._peers)
        answers = await self._guardrails.guard_input(run, await recovery.continuation(claim, checkpoints))
        exchanges.record_answers(run, answers)
        if claim.spec.turn.command_json and not claim.applied_command:
            answers, self._saver.commanded = await turn.with_command(run, self._guardrails, answers), True
        return answers

    async def _fence_earlier_holders(self) -> None:
        await self._peers.journal.RaiseFence(
            RaiseFenceRequest(lease=self._claim.lease, stored_checkpoint_id=self._claim.run.checkpoint_id)
        )

    async def _recall_journal(self) -> None:
        await self._peers.journal.RecallJournal(RecallJournalRequest(session=self._run.checkpoints.session))

    async def _stream(self, graph: Graph, input: Any, config: Any) -> Release:
        run, values, keys = self._run, NOTHING, graph.output_channels
        modes: set[Any] = {"updates", "custom", "values"} if run.records_details else {"updates", "custom"}
        if run.records_details and not isinstance(keys, str) and set(keys) != set(graph.stream_channels_list):
            run.events.event(run_pb2.EVENT_KIND_DETAIL, (), {"output_keys": list(keys)})
        if self._claim.spec.node_events:
            modes.add("tasks")
        parts, handlers = None, [messages_handler(run)]
        if asked := self._claim.spec.turn.modes:
            details.note_claim(run.events)
            parts = PartWriter(run, graph, config, self._guardrails)
            watchers, self.active.chains = watch_calls(parts, self._chains)
            handlers += watchers
            modes |= set() if details.STEP_MODES.isdisjoint(asked) else {"debug"}
        # As a parent graph would, this hears every subgraph at once. An update therefore joins the commit that holds
        # its node's writes, and LangGraph needs no task to wait on a queue.
        config["configurable"] |= {
            compat.STREAM_KEY: StreamProtocol(functools.partial(self._on_stream_part, graph, parts), modes),
            compat.RUNTIME_KEY: Runtime(store=graph.store, stream_writer=self._on_custom_data),
        }
        context = fit_context(graph.context_schema, self._claim.run.run, self._claim.spec, config)
        async for state in graph.astream(
            input,
            config | {"callbacks": handlers} | self._root_id(),
            context=context,
            stream_mode="values",
            # Under any other, a tool could start before the saver had its checkpoint. The saver decides what waits.
            durability="sync",
            control=_RootControl(run.stop),
        ):
            values = state
        if self._asked is not None:
            outcome = Outcome(questions=[self._saver.questions[id] for id in self._asked])
            return paused(run_pb2.RUN_REASON_INTERRUPT, outcome)
        self.output = values if values is NOTHING else output_of(graph, values)
        if self._agent.is_dynamic and values is not NOTHING:
            self._saver.keep_output(self.output)
        if values is not NOTHING and not run.stop.is_sealed:
            with run.checkpoints.committer as draft:
                draft.value_terms = value_terms(run.tenant, tracked(graph, values))
                # A hook that ends the run with no reply has refused them.
                draft.taken_steers.extend(steer.id for steer in self._inbox.unanswered)
        return Release(state=run_pb2.RUN_STATE_SUCCEEDED)

    def _root_id(self) -> dict[str, Any]:
        """Name the root in LangChain's callbacks. A tracer takes each id once, so only the first try has the run's."""
        run = self._claim.run.run
        is_first = (run.segment, run.attempt, self._claim.run.checkpoint_id) == (1, 1, "") and not self._saver.advanced
        return {"run_id": uuid.UUID(run.id)} if is_first else {}

    def _on_stream_part(self, graph: Graph, parts: PartWriter | None, part: tuple[tuple[str, ...], str, Any]) -> None:
        (namespace, mode, data), run = part, self._run
        if SHARED_WORKER.get():
            return
        if mode == "custom":
            run.events.event(run_pb2.EVENT_KIND_CUSTOM, namespace, data)
        elif mode == "debug" and parts:
            record_step(parts, namespace, data)
        elif mode == "tasks":
            if "triggers" in data and not run.stop.is_sealed:
                run.events.node_started(namespace, data["name"])
        elif mode == "values":
            asking = isinstance(data, dict) and INTERRUPT in data
            if not (asking or run.stop.is_sealed) and (self._claim.spec.turn.subgraphs or not namespace):
                details.note_values(run.events, run.checkpoints.cache.values, namespace, tracked(graph, data))
        elif INTERRUPT in data:
            if not namespace:
                self._asked = (self._asked or {}) | dict.fromkeys(interrupt.id for interrupt in data[INTERRUPT])
        # After a resume, the tasks that had finished are reported again, marked as cached.
        elif not run.stop.is_sealed and (compat.CACHED_UPDATE_KEY not in data or self._saver.advanced):
            for node, update in data.items():
                if node != compat.CACHED_UPDATE_KEY:
                    run.events.update(namespace, node, tracked(graph, update))

    def _on_custom_data(self, data: Any) -> None:
        if not SHARED_WORKER.get():
            namespace = get_config()["configurable"]["checkpoint_ns"].split("|")[:-1]
            self._run.events.event(run_pb2.EVENT_KIND_CUSTOM, namespace, data)
