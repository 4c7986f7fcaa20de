"""Runs today's graph on a recording, in this process."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from stepwell import Tool
from stepwell._client.decoding import decode
from stepwell._concurrency.tasks import Tasks
from stepwell._config import Settings
from stepwell._tools.for_graphs import offline_catalog
from stepwell.agents import _children
from stepwell.errors import UnknownAgent
from stepwell.testing._replay import Replay
from stepwell.v1 import run_pb2
from stepwell.v1.recording_pb2 import Recording
from stepwell_scheduler import plain
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.context.stop_signal import Stopped
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, ACTIVE_RUN_KEY, ON_STRAY_CALL
from stepwell_scheduler.engine.agents import Agent, Graph, altered, load_agents
from stepwell_scheduler.engine.factories import EXECUTION
from stepwell_scheduler.engine.instrument import instrument
from stepwell_scheduler.engine.outputs import output_of
from stepwell_scheduler.engine.run_config import fit_context, make_config, make_context
from stepwell_scheduler.engine.saver import RunCheckpointer
from stepwell_scheduler.policies.tracing.exchanges import as_spec
from stepwell_scheduler.replay import tape
from stepwell_scheduler.replay.differences import Divergence, essence, explain
from stepwell_scheduler.replay.player import Player, RecordedStore
from stepwell_scheduler.storage import attributes
from stepwell_scheduler.storage.values import unpack

_THREADS = 256
_STOP_SECONDS = 1.0


def rerun(
    data: bytes, name: str, settings: Settings, ignore_prompts: bool, on_loaded: Callable[[], None] = lambda: None
) -> Replay:
    """`on_loaded` is called once the agent's code has been imported, and before its graph runs."""
    recording = tape.parse(data, name)
    if (agent := recording.run.agent) not in settings.agents:
        raise UnknownAgent(
            f"the run is of the agent {agent!r}; this project has: {', '.join(settings.agents) or 'none'}"
        )
    instrument()
    with offline_catalog([decode(Tool, tool) for tool in recording.tools]):
        loaded = load_agents(settings, agent)[agent]
        on_loaded()
        return asyncio.run(_on_graph_loop(recording, loaded, settings, ignore_prompts))


async def _on_graph_loop(recording: Recording, agent: Agent, settings: Settings, ignore_prompts: bool) -> Replay:
    bridge = Bridge(_THREADS, tasks := Tasks())
    player = Player(tape.Tape(recording), agent, settings, bridge, ignore_prompts=ignore_prompts)
    ON_STRAY_CALL.append(player.refuse_stray_call)
    try:
        return await bridge.in_graphs(_Rerun(recording, player).run())
    finally:
        ON_STRAY_CALL.remove(player.refuse_stray_call)
        await tasks.close()
        bridge.close()
        # One process makes thousands of replays, and each loop holds files. A task left behind may block this one.
        bridge.graph_thread.join(_STOP_SECONDS)
        if not bridge.graph_thread.is_alive():
            bridge.graph_loop.close()


class _Saver(InMemorySaver, RunCheckpointer):
    """Keeps a replay's checkpoints in memory."""

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Numbers, as in the recorded checkpoint."""
        return (current or 0) + 1


class _Rerun:
    """Runs the graph from the recorded checkpoint, and compares how it ends with how the run did."""

    def __init__(self, recording: Recording, player: Player) -> None:
        self._recording = recording
        self._player = player
        self._output: Any = None
        self._error: str | None = None
        self._waits = False
        self._node = ""
        """The node that has raised the error, or that waits."""

    async def run(self) -> Replay:
        player, saver = self._player, _Saver()
        ACTIVE_RUN.set(player.active)
        spec = as_spec(player.run_settings())
        kept = {name: json.loads(one.value_json) for name, one in self._recording.attributes.items()}
        handles = {attributes.CONFIG_KEY: kept, ACTIVE_RUN_KEY: player.active, _children.CONFIG_KEY: player}
        config = make_config(self._recording.run, spec, handles)
        checkpoint, metadata = unpack(self._recording.checkpoint)
        where: RunnableConfig = {"configurable": {"thread_id": self._recording.run.session_id, "checkpoint_ns": ""}}
        versions = dict.fromkeys(checkpoint["channel_values"], 0) | checkpoint["channel_versions"]
        await saver.aput(where, checkpoint | {"channel_versions": versions}, metadata, versions)
        store, run = RecordedStore(player), self._recording.run
        async with player.agent.graph(EXECUTION, config, saver, store, make_context(run, spec)) as graph:
            try:
                context = fit_context(graph.context_schema, run, spec, config)
                await self._stream(altered(graph, store=store), config, context)
            except Stopped:
                pass
            except Exception as error:
                self._error = f"{type(error).__name__}: {error}"
                noted = compat.TASK_NOTE.search("\n".join(getattr(error, "__notes__", ())))
                self._node = noted[1] if noted else ""
        if (found := self._divergence()) is None:
            return Replay(None, player.played, self._output, self._error)
        where_and_why = found.cause, found.step, found.node or None, player.unrecorded
        return Replay(found.text, player.played, self._output, self._error, *where_and_why)

    async def _stream(self, graph: Graph, config: RunnableConfig, context: Any) -> None:
        input: Command[Any] | None = None
        while True:
            async for values in graph.astream(input, config, context=context, stream_mode="values", durability="sync"):
                self._output = json.loads(plain.to_json(output_of(graph, values)))
            if not (state := await graph.aget_state(config)).tasks:
                return
            # With no interrupt, it is at a breakpoint, which is passed.
            input = Command(resume=answers) if (answers := self._player.answers(state.interrupts)) else None
            if state.interrupts and input is None:
                self._waits, self._node = True, next((task.name for task in state.tasks if task.interrupts), "")
                return

    def _divergence(self) -> Divergence | None:
        player, run = self._player, self._recording.run
        succeeded, raised = run.state == run_pb2.RUN_STATE_SUCCEEDED, run.reason == run_pb2.RUN_REASON_ERROR
        # LangGraph's recursion limit is an error too, though its reason is another.
        again = self._error is not None and self._error.partition(":")[0] == run.error.type
        if again and not (player.leftover() or player.unrecorded):
            return None
        if player.divergence is not None:
            # A run that was stopped, or is paused, has a recording that ends early.
            return player.divergence if succeeded or raised or not player.ran_out else None
        if self._error is not None:
            # Branches race, so the same error can come before a call that the run had time for.
            if again and self._error == f"{run.error.type}: {run.error.message}":
                return None
            cause = f"Today's graph raises {self._error.partition(':')[0]}"
            where = f" in the node {self._node}" * bool(self._node)
            return player.at_this_step(Divergence(f"Today's graph raises {self._error}", cause + where, self._node))
        if self._waits and (succeeded or raised):
            text = "Today's graph asks a question that the run did not."
            return player.at_this_step(Divergence.plain(text, self._node))
        if raised:
            text = f"The run failed with {run.error.type}: {run.error.message}\nToday's graph does not."
            return player.at_this_step(Divergence(text, f"Today's graph no longer fails with {run.error.type}"))
        if (leftover := player.leftover()) or not (succeeded and run.HasField("output_json")):
            return leftover
        return explain("the output", "output", essence(json.loads(run.output_json)), essence(self._output))
