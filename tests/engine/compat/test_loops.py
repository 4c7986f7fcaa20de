"""What Stepwell relies on in the loop that runs a graph's supersteps."""

import asyncio
import gc
import operator
import weakref
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Overwrite

from stepwell_scheduler.engine import compat
from tests.engine.compat.samples import (
    THREAD,
    graph_of,
    invoke,
    sync_and_async,
)


@sync_and_async
async def test_each_graph_starts_a_loop_that_is_given_its_config_checkpointer_and_nodes(spy, awaited):
    calls, saver = spy(compat.START_GRAPH), InMemorySaver()

    await invoke(graph_of(lambda state: None, saver), awaited, {"log": []}, THREAD)

    (((loop, input), options),) = calls
    assert (input, options["checkpointer"], "node" in options["nodes"]) == ({"log": []}, saver, True)
    assert loop.config["configurable"]["thread_id"] == loop.checkpoint_config["configurable"]["thread_id"] == "t"


@sync_and_async
async def test_a_graph_with_no_checkpointer_can_run_with_sync_durability(restored, awaited):
    def start(original):
        return lambda loop, *args, **options: compat.skip_checkpoint_waits(loop) or original(loop, *args, **options)

    restored(compat.START_GRAPH).wrap(start)

    with pytest.warns(UserWarning, match="no effect"):
        output = await invoke(graph_of(lambda state: {"log": [1]}), awaited, {"log": []}, durability="sync")

    assert output == {"log": [1]}


async def test_a_loop_that_has_ended_is_freed_without_the_collector_once_its_cycle_is_broken(spy):
    calls = spy(compat.START_GRAPH)
    gc.disable()
    try:
        await graph_of(lambda state: None, InMemorySaver()).ainvoke({"log": []}, THREAD, durability="sync")
        loop = weakref.ref(calls.pop()[0][0])
        await asyncio.sleep(0)
        assert loop() is not None
        compat.break_cycle(loop())
        assert loop() is None
    finally:
        gc.enable()


@sync_and_async
async def test_a_loop_loads_once_and_saves_each_checkpoint_through_known_methods(spy, awaited):
    calls, saver = spy(*compat.LOAD_OR_SAVE_CHECKPOINT), InMemorySaver()

    await invoke(graph_of(lambda state: None, saver), awaited, {"log": []}, THREAD, durability="sync")

    assert len(calls) == 1 + len(list(saver.list(THREAD)))


@sync_and_async
@pytest.mark.parametrize("channel", [operator.add, DeltaChannel(lambda log, writes: sum(writes, log))])
async def test_a_write_between_tasks_is_read_and_stored_and_starts_no_node(restored, awaited, channel):
    loops = []

    def tick(original):
        return lambda loop: loops.append(loop) or original(loop)

    def apply(original):
        def then_write(checkpoint, channels, tasks, *rest):
            changed = original(checkpoint, channels, tasks, *rest)
            if loops and loops[0].channels is channels and [one.name for one in tasks] == ["first"]:
                compat.write_between_tasks(loops[0], "log", Overwrite(["between", *channels["log"].get()]))
            return changed

        return then_write

    restored(compat.BEGIN_SUPERSTEP).wrap(tick)
    restored(compat.APPLY_WRITES).wrap(apply)
    nodes = [("first", lambda _: {"log": ["first"]}), ("second", lambda state: {"log": [len(state["log"])]})]
    builder = StateGraph(TypedDict("Log", {"log": Annotated[list, channel]})).add_sequence(nodes)
    graph = builder.add_edge(START, "first").compile(InMemorySaver())

    await invoke(graph, awaited, {"log": []}, THREAD)

    assert graph.get_state(THREAD).values == {"log": ["between", "first", 2]}
    assert len(loops) == 4


@sync_and_async
async def test_a_swapped_trigger_starts_another_node_in_place_of_the_one_that_was_due(restored, awaited):
    def tick(original):
        def swap_once(loop):
            if loop.channels["log"].get() == ["first"]:
                compat.swap_trigger(loop, "second", "first")
            return original(loop)

        return swap_once

    restored(compat.BEGIN_SUPERSTEP).wrap(tick)
    nodes = [("first", lambda _: {"log": ["first"]}), ("second", lambda _: {"log": ["second"]})]
    builder = StateGraph(TypedDict("Log", {"log": Annotated[list, operator.add]})).add_sequence(nodes)
    graph = builder.add_edge(START, "first").compile(InMemorySaver())

    await invoke(graph, awaited, {"log": []}, THREAD)

    assert graph.get_state(THREAD).values == {"log": ["first", "first", "second"]}
