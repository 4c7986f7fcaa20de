"""Notices each graph and each `@task` that starts inside a run, and gives it the same name whenever it starts again.

A graph with its own thread id, or with no checkpointer, is not checkpointed.
"""

import dataclasses
import functools
import inspect
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from typing import Any

from langgraph._internal._config import patch_configurable
from langgraph._internal._constants import CONFIG_KEY_RESUMING, CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_TASK_ID
from langgraph.pregel._loop import PregelLoop

from stepwell._wire.ids import digest
from stepwell_scheduler import plain
from stepwell_scheduler.calls import tries
from stepwell_scheduler.calls.call import ANCHOR_KEY, PARENT, SCOPE, current_config, note_delegation
from stepwell_scheduler.context.run_context import Scope
from stepwell_scheduler.engine.instrument.retries import is_sole_call
from stepwell_scheduler.storage.records import RESTART_KEY, outlives_its_task

_NUMBERS_A_CALL = 10_000


class _Saved:
    """A checkpoint's future, sync or async, for a graph that writes none."""

    def result(self) -> None:
        return None

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def instrument_graphs() -> None:
    initialise, accept = inspect.unwrap(PregelLoop.__init__), inspect.unwrap(PregelLoop.accept_push)

    @functools.wraps(initialise)
    def __init__(loop: Any, input: Any, **options: Any) -> None:
        outer, where, work = current_config().get("configurable"), options["config"]["configurable"], None
        if (scope := SCOPE.get()) and hasattr(options["checkpointer"], "lasts_for_the_run"):
            scope.loops.append(weakref.ref(loop))
            note_delegation()
            work = _number_subgraph(where, list(options["nodes"]), input)
        elif scope and outer:
            # Its task ids are new each time that it starts, so its calls are journalled under the task that called it.
            where[ANCHOR_KEY] = outer.get(ANCHOR_KEY) or outer
            where[tries.WORK_KEY] = tries.around(outer)
            if options["checkpointer"] is None:
                # Under the durability that it inherits, LangGraph waits for this although it never sets it.
                loop._put_checkpoint_fut = _Saved()
        initialise(loop, input, **options)
        if work and work.is_again and work.has_effects:
            loop.config = patch_configurable(loop.config, {CONFIG_KEY_RESUMING: True})
        elif work and work.is_again:
            restarting = {RESTART_KEY: loop.config["configurable"]["checkpoint_ns"]}
            loop.checkpoint_config = patch_configurable(loop.checkpoint_config, restarting)

    @functools.wraps(accept)
    def accept_push(loop: Any, task: Any, index: int, call: Any = None) -> Any:
        if call is None or not hasattr(loop.checkpointer, "lasts_for_the_run"):
            return accept(loop, task, index, call)
        work = _draw("task", task.id, _identity(getattr(call.func, "__qualname__", ""), call.input), lambda: index)
        if pushed := accept(loop, task, work.number, call):
            where = pushed.config["configurable"]
            where[tries.WORK_KEY] = (*tries.around(task.config["configurable"]), work)
            if work.is_again and not work.has_effects:
                pushed.writes.clear()
            elif pushed.writes:
                tries.note_effects(where)
        return pushed

    PregelLoop.__init__, PregelLoop.accept_push = __init__, accept_push  # type: ignore[method-assign, assignment]


def _number_subgraph(where: dict[str, Any], nodes: list[str], input: Any) -> tries.Work | None:
    """LangGraph ends a subgraph's namespace with its number, unless that is 0."""
    if (scratchpad := where.get(CONFIG_KEY_SCRATCHPAD)) is None:
        return None
    task, count, identity = where.get(CONFIG_KEY_TASK_ID, ""), scratchpad.subgraph_counter, _identity(nodes, input)
    # A subgraph with a memory must find it under the same number in every turn.
    has_memory = outlives_its_task(where["checkpoint_ns"])
    work = tries.draw(("graph", task), identity, count) if has_memory else _draw("graph", task, identity, count)
    where[CONFIG_KEY_SCRATCHPAD] = dataclasses.replace(scratchpad, subgraph_counter=lambda: work.number)
    where[tries.WORK_KEY] = (*tries.around(where), work)
    return work


def _identity(name: object, input: Any) -> bytes:
    return digest(plain.to_json([name, input], sort=True).decode()) if tries.RETRYABLES.get() else b""


def _counts(scope: Scope) -> defaultdict[tuple[str, str], Iterator[int]]:
    return defaultdict(itertools.count)


def _draw(kind: str, task_id: str, identity: bytes, count: Callable[[], int]) -> tries.Work:
    """A journalled tool has numbers of its own, since a replay of it takes none, and would shift its neighbours'."""
    parent = PARENT.get()
    around = (parent, *parent.ancestors()) if parent and not is_sole_call(task_id) else ()
    if (call := next((one for one in around if one.step.call_id and one.task_id == task_id), None)) is None:
        return tries.draw((kind, task_id), identity, count)
    id = call.step.call_id
    own, first = call.scope.part(_counts)[kind, id], (int(id[:8], 16) + 1) * _NUMBERS_A_CALL
    return tries.draw((kind, id), identity, lambda: first + next(own))
