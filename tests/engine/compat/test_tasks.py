"""What Stepwell relies on in a task's config, its retries, its timeouts and its errors."""

import asyncio
import time

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.errors import NodeTimeoutError
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, TimeoutPolicy, interrupt

from stepwell_scheduler.engine import compat
from stepwell_scheduler.storage import records
from tests.engine.compat.samples import (
    THREAD,
    Log,
    failing_once,
    graph_of,
    invoke,
    sync_and_async,
)

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)


def test_a_tasks_config_holds_its_id_its_checkpointer_and_which_try_this_is():
    saver, seen, work = InMemorySaver(), [], failing_once()

    def node(state):
        seen.append(get_config()["configurable"])
        return work(state)

    graph_of(node, saver, retry_policy=AT_ONCE).invoke({"log": []}, THREAD)

    assert [one[compat.RUNTIME_KEY].execution_info.node_attempt for one in seen] == [1, 2]
    assert {f"node:{one[compat.TASK_ID_KEY]}" for one in seen} == {seen[0]["checkpoint_ns"]}
    assert seen[0][compat.CHECKPOINTER_KEY] is saver


def test_a_task_writes_to_channels_through_the_function_in_its_config():
    def node(state):
        get_config()["configurable"][compat.SEND_KEY]([("log", ["sent"])])

    assert graph_of(node).invoke({"log": []}) == {"log": ["sent"]}


def test_a_subgraph_takes_its_number_from_the_scratchpad_of_the_task_that_calls_it():
    inner = graph_of(lambda state: {"log": [get_config()["configurable"]["checkpoint_ns"]]})

    def node(state):
        assert get_config()["configurable"][compat.SCRATCHPAD_KEY].subgraph_counter() == 0
        return inner.invoke({"log": []})

    (namespace,) = graph_of(node, InMemorySaver()).invoke({"log": []}, THREAD)["log"]

    assert namespace.split("|")[1] == "1"


def test_a_resumed_task_is_told_so_and_is_given_the_answers_by_id():
    seen = []

    def node(state):
        seen.append(get_config()["configurable"])
        interrupt("Sure?")

    graph = graph_of(node, InMemorySaver())
    (asked,) = graph.invoke({"log": []}, THREAD)[records.INTERRUPT]
    graph.invoke(Command(resume={asked.id: "yes"}), THREAD)

    assert [bool(one.get(compat.RESUMING_KEY)) for one in seen] == [False, True]
    assert seen[1][compat.RESUME_MAP_KEY] == {asked.id: "yes"}


def test_a_stream_in_the_config_hears_subgraphs_and_the_cached_updates_of_a_resume():
    parts = []
    inner = graph_of(lambda state: {"log": ["inner"]})
    builder = StateGraph(Log).add_node("inner", inner).add_node("ask", lambda state: {"log": [interrupt("Sure?")]})
    graph = builder.add_edge(START, "inner").add_edge(START, "ask").compile(checkpointer=InMemorySaver())
    listening = {compat.STREAM_KEY: StreamProtocol(parts.append, {"updates"}), compat.RUNTIME_KEY: Runtime()}
    config = compat.patch_configurable(THREAD, listening)

    graph.invoke({"log": []}, config)
    first = len(parts)
    graph.invoke(Command(resume="yes"), config)

    assert any(namespace and namespace[0].startswith("inner:") for namespace, _, _ in parts[:first])
    assert [set(data) for _, _, data in parts[first:]] == [{"inner", compat.CACHED_UPDATE_KEY}, {"ask"}]


def test_a_factorys_runtime_has_a_context_only_for_an_execution():
    shared = {"user": None, "store": InMemoryStore()}

    executing = compat.ExecutionRuntime(access_context="threads.create_run", context={"a": 1}, **shared)

    assert executing.execution_runtime.context == {"a": 1}
    assert compat.ReadRuntime(access_context="threads.read", **shared).execution_runtime is None


def test_a_config_is_completed_and_patched_in_a_copy():
    given = {"configurable": {"a": 1}}

    patched = compat.patch_configurable(compat.ensure_config(given), {"b": 2})

    assert (patched["configurable"], "recursion_limit" in patched) == ({"a": 1, "b": 2}, True)
    assert given == {"configurable": {"a": 1}}


def test_a_task_call_is_known_by_the_index_with_which_it_is_accepted(restored):
    ids = []

    @task
    def work():
        ids.append(get_config()["configurable"][compat.TASK_ID_KEY])

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        work().result()
        work().result()

    def accept(original):
        def same_index(loop, task, index, call=None):
            pushed = original(loop, task, 7, call)
            ids.append(pushed.id)
            return pushed

        return same_index

    restored(compat.ACCEPT_TASK_CALL).wrap(accept)
    flow.invoke(0, THREAD)

    assert len(ids) >= 3
    assert len(set(ids)) == 1


@sync_and_async
async def test_a_task_runs_once_through_the_runner_and_marks_each_retry(spy, awaited):
    tasks, tries = spy(*compat.RUN_TASK), spy(compat.BEGIN_TASK_RETRY)

    await invoke(graph_of(failing_once(), retry_policy=AT_ONCE), awaited, {"log": []})

    assert [(args[0].name, bool(args[0].retry_policy)) for args, _ in tasks] == [(START, False), ("node", True)]
    assert len(tries) == 1


async def test_an_idle_timeout_ends_when_its_wait_raises_and_a_write_counts_as_progress(spy, restored):
    timed, progress, written = spy(compat.RUN_TIMED_TASK_TRY), [], asyncio.Event()

    async def node(state, runtime: Runtime):
        progress.append(time.monotonic())
        runtime.heartbeat()
        written.set()
        await asyncio.Event().wait()

    async def wait(attempt, seconds):
        await written.wait()
        progress.append(compat.last_progress(attempt))
        raise TimeoutError

    restored(compat.WAIT_FOR_IDLE_TIMEOUT).wrap(lambda _: wait)
    with pytest.raises(NodeTimeoutError):
        await graph_of(node, timeout=TimeoutPolicy(idle_timeout=3600)).ainvoke({"log": []})

    assert [args[2].idle_timeout_secs for args, _ in timed] == [3600]
    assert progress[0] <= progress[1] <= time.monotonic()


def test_an_error_has_a_note_of_the_task_that_raised_it():
    def faulty(state):
        raise ValueError

    with pytest.raises(ValueError) as raised:
        StateGraph(MessagesState).add_node(faulty).add_edge(START, "faulty").compile().invoke({"messages": []})

    assert compat.TASK_NOTE.search(raised.value.__notes__[0])[1] == "faulty"
