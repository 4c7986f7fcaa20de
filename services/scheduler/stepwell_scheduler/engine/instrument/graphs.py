"""Notices each graph and each `@task` that starts inside a run, and gives it the same name whenever it starts again.

A graph with its own thread id, or with no checkpointer, is not checkpointed.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

from stepwell._wire.ids import digest
from stepwell_scheduler import plain
from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.call import running_calls
from stepwell_scheduler.engine import compat
from stepwell_scheduler.engine.active_run import ACTIVE_RUN, DURABLE_TASK_KEY, current_config
from stepwell_scheduler.engine.graph_loops import LOOP_KEY, GraphLoop
from stepwell_scheduler.engine.instrument.retries import is_sole_call
from stepwell_scheduler.engine.langchain_calls import LangChainToolCall, note_delegation
from stepwell_scheduler.engine.saver import RESTART_KEY, RunCheckpointer
from stepwell_scheduler.storage.ids import new_id
from stepwell_scheduler.storage.records import outlives_its_task

_NUMBERS_A_CALL = 10_000


def instrument_graphs() -> None:
    compat.START_GRAPH.wrap(_wrap_start)
    compat.ACCEPT_TASK_CALL.wrap(_wrap_accept)
    compat.BEGIN_SUPERSTEP.wrap(_wrap_tick)
    compat.APPLY_WRITES.wrap(_wrap_apply)
    for hook in compat.MAKE_CHECKPOINT_ID:
        hook.wrap(lambda _: functools.partial(new_id))


def _wrap_start(original: compat.Function) -> compat.Function:
    def start(loop: Any, input: Any, **options: Any) -> None:
        outer, configurable, work = current_config().get("configurable"), options["config"]["configurable"], None
        is_checkpointed = isinstance(options["checkpointer"], RunCheckpointer)
        if (active := ACTIVE_RUN.get()) and is_checkpointed:
            active.loops.append(weakref.ref(loop))
            note_delegation()
            work = _number_subgraph(configurable, list(options["nodes"]), input)
        elif active and outer:
            # Its task ids are new each time that it starts, so its calls are journalled under the task that called it.
            configurable[DURABLE_TASK_KEY] = outer.get(DURABLE_TASK_KEY) or outer
            configurable[tries.WORK_KEY] = tries.around(outer)
            if options["checkpointer"] is None:
                compat.skip_checkpoint_waits(loop)
        if active:
            configurable[LOOP_KEY] = started = GraphLoop(loop, outer or {}, is_checkpointed=is_checkpointed)
            active.graph_loops.append(started)
        original(loop, input, **options)
        if work and work.is_again and work.has_effects:
            loop.config = compat.patch_configurable(loop.config, {compat.RESUMING_KEY: True})
        elif work and work.is_again:
            restarting = {RESTART_KEY: loop.config["configurable"]["checkpoint_ns"]}
            loop.checkpoint_config = compat.patch_configurable(loop.checkpoint_config, restarting)

    return start


def _wrap_tick(original: compat.Function) -> compat.Function:
    def tick(loop: Any) -> Any:
        listener = active.supersteps if (active := ACTIVE_RUN.get()) else None
        if listener and listener.is_listening and (started := loop.config["configurable"].get(LOOP_KEY)):
            listener.before_tasks(started)
        return original(loop)

    return tick


def _wrap_apply(original: compat.Function) -> compat.Function:
    def apply(checkpoint: Any, channels: Any, tasks: Any, *rest: Any) -> Any:
        work = functools.partial(original, checkpoint, channels, tasks, *rest)
        if (active := ACTIVE_RUN.get()) and (listener := active.supersteps) and listener.is_listening:
            for loop in reversed(active.graph_loops):
                if loop.ends_superstep_with(channels, tasks):
                    return listener.around_writes(loop, work)
        return work()

    return apply


def _wrap_accept(original: compat.Function) -> compat.Function:
    def accept(loop: Any, task: Any, index: int, call: Any = None) -> Any:
        if call is None or not isinstance(loop.checkpointer, RunCheckpointer):
            return original(loop, task, index, call)
        work = _draw("task", task.id, _identity(getattr(call.func, "__qualname__", ""), call.input), lambda: index)
        if pushed := original(loop, task, work.number, call):
            configurable = pushed.config["configurable"]
            configurable[tries.WORK_KEY] = (*tries.around(task.config["configurable"]), work)
            if work.is_again and not work.has_effects:
                pushed.writes.clear()
            elif pushed.writes:
                tries.note_effects(configurable)
        return pushed

    return accept


def _number_subgraph(configurable: dict[str, Any], nodes: list[str], input: Any) -> tries.Work | None:
    """LangGraph ends a subgraph's namespace with its number, unless that is 0."""
    if (scratchpad := configurable.get(compat.SCRATCHPAD_KEY)) is None:
        return None
    task, count, identity = (
        configurable.get(compat.TASK_ID_KEY, ""),
        scratchpad.subgraph_counter,
        _identity(nodes, input),
    )
    # A subgraph with a memory must find it under the same number in every turn.
    has_memory = outlives_its_task(configurable["checkpoint_ns"])
    work = tries.draw(("graph", task), identity, count) if has_memory else _draw("graph", task, identity, count)
    configurable[compat.SCRATCHPAD_KEY] = dataclasses.replace(scratchpad, subgraph_counter=lambda: work.number)
    configurable[tries.WORK_KEY] = (*tries.around(configurable), work)
    return work


def _identity(name: object, input: Any) -> bytes:
    return digest(plain.to_json([name, input], sort=True).decode()) if tries.RETRYABLES.get() else b""


def _draw(kind: str, task_id: str, identity: bytes, count: Callable[[], int]) -> tries.Work:
    """A journalled tool has numbers of its own, since a replay of it takes none, and would shift its neighbours'."""
    for call in () if is_sole_call(task_id) else running_calls():
        if isinstance(call, LangChainToolCall) and (id := call.step.call_id) and call.site.task_id == task_id:
            first, own = (int(id[:8], 16) + 1) * _NUMBERS_A_CALL, call.active.counts[kind, id]
            return tries.draw((kind, id), identity, map(first.__add__, own).__next__)
    return tries.draw((kind, task_id), identity, count)
