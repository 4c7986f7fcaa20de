"""Runs a claimed run's graph, on the graph loop, and says how it ended."""

import functools
import json
import uuid
from typing import Any

from langgraph._internal._constants import CONFIG_KEY_RUNTIME, CONFIG_KEY_STREAM, INTERRUPT
from langgraph.channels import UntrackedValue
from langgraph.config import get_config
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime
from pydantic import ValidationError

from stepwell._tools.for_graphs import TENANT
from stepwell.agents import _children
from stepwell.errors import DataLost
from stepwell.v1 import run_pb2
from stepwell.v1.journal_pb2 import RaiseFenceRequest
from stepwell.v1.run_state_pb2 import Outcome, Release
from stepwell_scheduler import plain
from stepwell_scheduler.calls.call import SCOPE, SCOPE_KEY, SHARED_WORKER
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.context.secrets import unseal
from stepwell_scheduler.context.stop_signal import failure
from stepwell_scheduler.engine.agents import Graph
from stepwell_scheduler.engine.factories import EXECUTION
from stepwell_scheduler.engine.instrument.queues import note_lineage
from stepwell_scheduler.engine.loopback import ACTING_FOR
from stepwell_scheduler.engine.run_config import add_thread_metadata, fit_context, make_config, make_context
from stepwell_scheduler.engine.upgrades import check_compatible
from stepwell_scheduler.engine.users import acting_for
from stepwell_scheduler.engine.watching import messages_handler
from stepwell_scheduler.policies.guardrails.policy import guard_input
from stepwell_scheduler.policies.tracing import exchanges as noting
from stepwell_scheduler.runs import open_calls as tidying
from stepwell_scheduler.runs import recovery, turn
from stepwell_scheduler.runs.children.starter import Starter
from stepwell_scheduler.runs.run_saver import RunSaver
from stepwell_scheduler.storage import attributes, details
from stepwell_scheduler.storage.event_sink import NOTHING


def output_of(graph: Graph, values: Any) -> Any:
    """The part of a graph's state that `invoke` returns."""
    if isinstance(graph.output_channels, str):
        return values
    return _tracked(graph, {name: values[name] for name in graph.output_channels if name in values})


def _tracked(graph: Graph, values: Any) -> Any:
    """Without the channels that the graph has asked never to be stored."""
    if isinstance(values, list):
        return [_tracked(graph, item) for item in values]
    if isinstance(values, dict) and not isinstance(graph.output_channels, str):
        return {name: one for name, one in values.items() if not isinstance(graph.channels.get(name), UntrackedValue)}
    return values


class Driver:
    def __init__(self, scope: Scope) -> None:
        self.output: Any = NOTHING
        self._asked: dict[str, None] | None = None
        """The ids of the interrupts that stopped the graph, in order. A breakpoint has none."""
        self._scope = scope
        self._claim = scope.claim
        self._attributes = attributes.SessionAttributes(scope.claim.attributes, scope.checkpoints, scope.committer)
        self._saver = RunSaver(scope, self._attributes)

    async def run(self) -> Release:
        """A release to QUEUED means that the graph was asked to stop at a checkpoint, and did."""
        scope, claim = self._scope, self._claim
        SCOPE.set(scope)
        note_lineage()
        TENANT.set(claim.lease.tenant)
        ACTING_FOR.set(acting_for(claim.lease.tenant, claim.run.run, claim.spec))
        try:
            if not claim.spec.input_json:
                raise DataLost(f"Redis has lost the input of run {claim.lease.run_id}; submit it again")
            if scope.detailed:
                add_thread_metadata(claim)
            extras = {attributes.CONFIG_KEY: self._attributes, SCOPE_KEY: scope, _children.CONFIG_KEY: Starter(scope)}
            config = make_config(claim.run.run, claim.spec, **extras)
            scope.secrets = unseal(claim.spec.sealed_secrets, claim.lease.run_id, scope.settings)
            store = noting.NotedStore(scope)
            context = make_context(claim.run.run, claim.spec)
            async with scope.agent.graph(EXECUTION, config, self._saver, store, context) as graph:
                graph = turn.with_breakpoints(graph, claim.spec.turn) if scope.detailed else graph
                scope.graph, self._saver.triggers = graph, graph.trigger_to_nodes.keys()
                if claim.run.checkpoint_id and await self._is_at_breakpoint(graph):
                    return Release(state=run_pb2.RUN_STATE_PAUSED, reason=run_pb2.RUN_REASON_INTERRUPT)
                release = await self._stream(graph, await self._prepare(graph), config)
                if answers := await recovery.answers_across_edit(claim, release.outcome.questions, scope.checkpoints):
                    self._asked = None
                    release = await self._stream(graph, await guard_input(scope, answers), config)
                return release
        except GraphDrained:
            return Release(state=run_pb2.RUN_STATE_QUEUED)
        except GraphRecursionError as error:
            return failure(run_pb2.RUN_REASON_MAX_STEPS, plain.to_error(error, with_traceback=False))
        except BaseException as error:
            if isinstance(error, ValidationError) and self._saver.advanced and not scope.latch.sealed:
                await tidying.drop_unreadable_checkpoint(scope)
            return failure(run_pb2.RUN_REASON_ERROR, plain.to_error(error))

    async def _is_at_breakpoint(self, graph: Graph) -> bool:
        run = self._claim.run.run
        return run.attempt > 1 and await recovery.is_at_unreported_breakpoint(
            graph, self._scope.checkpoints, run.segment
        )

    async def _prepare(self, graph: Graph) -> Any:
        """Put the session in order, and return the graph's input."""
        scope, claim, checkpoints = self._scope, self._claim, self._scope.checkpoints
        if claim.run.run.attempt > 1 or claim.unfinished_run_id:
            await scope.bridge.call(self._fence_earlier_holders())
        if claim.undo_run_ids:
            await tidying.undo_runs(claim, checkpoints, self._attributes)
            self._saver.forgotten = await tidying.forget_undone_writes(scope)
        if not claim.run.checkpoint_id:
            noting.note_settings(scope)
            input = await guard_input(scope, json.loads(claim.spec.input_json))
            if input is not None:
                await tidying.close_open_calls(scope, graph, self._saver)
            else:
                await recovery.check_continuable(checkpoints)
            if claim.unfinished_run_id and not claim.undo_run_ids:
                with scope.committer as draft:
                    draft.tidied = True
            # With no input, a run can be asked a question before it has a checkpoint of its own.
            if input is not None:
                return input
        else:
            await check_compatible(scope.agent, graph, checkpoints, claim.run, claim.previous_version)
            scope.approved_calls |= await recovery.approved_calls(scope)
        if abandoned := await scope.bridge.call(recovery.abandoned_steps(claim, checkpoints, scope.peers)):
            scope.recorder.event(run_pb2.EVENT_KIND_RESET, (), {"step_ids": abandoned})
        answers = await guard_input(scope, await recovery.continuation(claim, checkpoints))
        noting.note_answers(scope, answers)
        if claim.spec.turn.command_json and not claim.obeyed:
            answers, self._saver.commanded = await turn.with_command(scope, answers), True
        return answers

    async def _fence_earlier_holders(self) -> None:
        await self._scope.peers.journal.RaiseFence(RaiseFenceRequest(lease=self._claim.lease))

    async def _stream(self, graph: Graph, input: Any, config: Any) -> Release:
        spec, values = self._claim.spec, NOTHING
        modes: set[Any] = {"updates", "custom", "values"} if self._scope.detailed else {"updates", "custom"}
        keys = graph.output_channels
        if self._scope.detailed and not isinstance(keys, str) and set(keys) != set(graph.stream_channels_list):
            self._scope.recorder.event(run_pb2.EVENT_KIND_DETAIL, (), {"output_keys": list(keys)})
        # As a parent graph would, this hears every subgraph at once. An update therefore joins the commit that holds
        # its node's writes, and LangGraph needs no task to wait on a queue.
        config["configurable"] |= {
            CONFIG_KEY_STREAM: StreamProtocol(functools.partial(self._hear, graph), modes),
            CONFIG_KEY_RUNTIME: Runtime(store=graph.store, stream_writer=self._write),
        }
        context = fit_context(graph.context_schema, self._claim.run.run, spec, config)
        async for state in graph.astream(
            input,
            config | {"callbacks": [messages_handler(self._scope)]} | self._root_id(),
            context=context,
            stream_mode="values",
            # Under any other, a tool can start with nothing stored.
            durability="sync",
            control=self._scope.latch.control,
        ):
            values = state
        if self._asked is not None:
            outcome = Outcome(questions=[self._saver.questions[id] for id in self._asked])
            return Release(state=run_pb2.RUN_STATE_PAUSED, reason=run_pb2.RUN_REASON_INTERRUPT, outcome=outcome)
        self.output = values if values is NOTHING else output_of(graph, values)
        if self._scope.agent.is_dynamic and values is not NOTHING:
            self._saver.keep_output(self.output)
        return Release(state=run_pb2.RUN_STATE_SUCCEEDED)

    def _root_id(self) -> dict[str, Any]:
        """The root's id in LangChain's callbacks. A tracer takes each id once, so only the first try has the run's."""
        run = self._claim.run.run
        is_first = (run.segment, run.attempt, self._claim.run.checkpoint_id) == (1, 1, "") and not self._saver.advanced
        return {"run_id": uuid.UUID(run.id)} if is_first else {}

    def _hear(self, graph: Graph, part: tuple[tuple[str, ...], str, Any]) -> None:
        namespace, mode, data = part
        if SHARED_WORKER.get():
            return
        if mode == "custom":
            self._scope.recorder.event(run_pb2.EVENT_KIND_CUSTOM, namespace, data)
        elif mode == "values":
            asking = isinstance(data, dict) and INTERRUPT in data
            if not (asking or self._scope.latch.sealed) and (self._claim.spec.turn.subgraphs or not namespace):
                details.note_values(self._scope, namespace, _tracked(graph, data))
        elif INTERRUPT in data:
            if not namespace:
                self._asked = (self._asked or {}) | dict.fromkeys(interrupt.id for interrupt in data[INTERRUPT])
        # After a resume, the tasks that had finished are reported again, marked as cached.
        elif not self._scope.latch.sealed and ("__metadata__" not in data or self._saver.advanced):
            for node, update in data.items():
                if node != "__metadata__":
                    self._scope.recorder.update(namespace, node, _tracked(graph, update))

    def _write(self, data: Any) -> None:
        if SHARED_WORKER.get():
            return
        namespace = get_config()["configurable"]["checkpoint_ns"].split("|")[:-1]
        self._scope.recorder.event(run_pb2.EVENT_KIND_CUSTOM, namespace, data)
