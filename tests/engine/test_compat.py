"""What Stepwell relies on in each private name of LangGraph and LangChain. No run of Stepwell's takes part."""

import asyncio
import contextlib
import dataclasses
import gc
import inspect
import operator
import time
import uuid
import weakref
from typing import Annotated, TypedDict

import httpx
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, InjectedToolArg, ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.config import get_config
from langgraph.errors import NodeTimeoutError
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.prebuilt.tool_node import INVALID_TOOL_NAME_ERROR_TEMPLATE
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Overwrite, RetryPolicy, Send, TimeoutPolicy, interrupt
from langgraph_sdk import Auth, get_client
from pydantic import ValidationError

from stepwell_scheduler.engine import compat
from stepwell_scheduler.storage import records

THREAD = {"configurable": {"thread_id": "t"}}
AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)


class Log(TypedDict):
    log: Annotated[list, operator.add]


def graph_of(node, saver=None, state=Log, **options):
    return StateGraph(state).add_node("node", node, **options).add_edge(START, "node").compile(checkpointer=saver)


def model_that_says(text):
    return GenericFakeChatModel(messages=iter([AIMessage(text)]))


def failing_once():
    errors = [ValueError()]

    def node(state):
        if errors:
            raise errors.pop()
        return {"log": ["done"]}

    return node


def stored_channels(saver):
    return {channel for one in saver.list(None) for _, channel, _ in one.pending_writes}


async def invoke(runnable, awaited, *args, **options):
    return await runnable.ainvoke(*args, **options) if awaited else runnable.invoke(*args, **options)


@pytest.fixture
def restored(monkeypatch):
    """Gives a hook back, and puts its present function back after the test."""

    def restored(hook):
        monkeypatch.setattr(hook.owner, hook.name, inspect.getattr_static(hook.owner, hook.name))
        return hook

    return restored


@pytest.fixture
def spy(restored):
    """Gives the list of the arguments with which any of some hooks is called."""

    def spy(*hooks):
        calls = []
        for hook in hooks:
            restored(hook).surround(lambda *args, **options: calls.append((args, options)) or contextlib.nullcontext())
        return calls

    return spy


sync_and_async = pytest.mark.parametrize("awaited", [False, True])


@tool
def double(number: int, secret: Annotated[str, InjectedToolArg] = "") -> int:
    """Double a number."""
    if number < 0:
        raise ToolException("negative")
    return 2 * number


def test_a_hook_that_is_wrapped_again_starts_from_the_librarys_own_function():
    class Library:
        add = staticmethod(lambda number: number + 1)

    for factor in (10, 100):
        compat.Hook(Library, "add").wrap(lambda original, factor=factor: lambda number: original(number) * factor)

    assert Library().add(1) == 200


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


def test_a_checkpoint_shows_its_next_nodes_in_channels_with_known_names():
    builder = StateGraph(Log)
    for name in ("a", "b", "sent", "both"):
        builder.add_node(name, lambda state: None)
    builder.add_edge(START, "a").add_edge("a", "b").add_edge(["a", "b"], "both")
    builder.add_conditional_edges("a", lambda state: Send("sent", {}))
    builder.compile(checkpointer=(saver := InMemorySaver()), interrupt_after=["a"]).invoke({"log": []}, THREAD)

    values = saver.get(THREAD)["channel_values"]

    assert f"{compat.BRANCH_PREFIX}b" in values
    assert [send.node for send in values[compat.TASKS_CHANNEL]] == ["sent"]
    assert [value for name, value in values.items() if name.startswith(compat.JOIN_PREFIX)] == [{"a"}]


def test_a_state_that_is_one_value_has_one_channel():
    builder = graph_of(lambda state: state, state=Annotated[list, operator.add]).builder

    assert list(builder.schemas[builder.input_schema]) == [compat.ROOT_CHANNEL]


def test_pending_writes_of_no_task_are_applied_ahead_of_the_next_input():
    graph = graph_of(lambda state: None, saver := InMemorySaver())
    graph.invoke({"log": ["first"]}, THREAD)

    saver.put_writes(saver.get_tuple(THREAD).config, [("log", ["added"])], compat.NULL_TASK_ID)

    assert graph.invoke({"log": ["second"]}, THREAD) == {"log": ["first", "added", "second"]}


def test_stored_writes_have_the_channel_names_that_langgraph_uses():
    @task
    def work():
        return 1

    @entrypoint(checkpointer=(saver := InMemorySaver()))
    def flow(_):
        work().result()
        interrupt("One?")
        interrupt("Two?")
        raise ValueError

    flow.invoke(0, THREAD)
    flow.invoke(Command(resume=1), THREAD)
    with pytest.raises(ValueError):
        flow.invoke(Command(resume=2), THREAD)

    assert stored_channels(saver) >= {records.ERROR, records.INTERRUPT, records.RESUME, records.RETURN}


def test_a_delta_channel_stores_its_whole_value_as_a_snapshot_among_the_checkpoints_values():
    class State(TypedDict):
        log: Annotated[list, DeltaChannel(lambda log, writes: sum(writes, log), snapshot_frequency=1)]

    graph_of(lambda state: {"log": [2]}, saver := InMemorySaver(), State).invoke({"log": [1]}, THREAD)

    stored = saver.get(THREAD)["channel_values"]["log"]
    assert (type(stored), tuple(stored)) == (compat.DeltaSnapshot, ([1, 2],))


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


def test_every_checkpoints_id_comes_from_one_function(restored):
    made = []
    for hook in compat.MAKE_CHECKPOINT_ID:
        restored(hook).wrap(lambda original: lambda **options: made.append(original(**options)) or made[-1])
    graph = graph_of(lambda state: None, saver := InMemorySaver())

    graph.invoke({"log": []}, THREAD)
    graph.update_state(THREAD, {"log": [1]})

    ids = [uuid.UUID(one.checkpoint["id"]) for one in saver.list(THREAD)]
    assert len(ids) == 4
    assert set(ids) <= set(made)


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


@sync_and_async
async def test_a_tool_nodes_middleware_runs_once_for_a_call_and_executes_it_for_each_try(spy, awaited):
    parsed, calls, tries = spy(compat.PARSE_TOOL_CALLS), spy(*compat.RUN_TOOL_MIDDLEWARE), spy(*compat.EXECUTE_TOOL)

    async def atwice(request, execute):
        return [await execute(request), await execute(request)][1]

    node = ToolNode(
        [double], wrap_tool_call=lambda request, run: [run(request), run(request)][1], awrap_tool_call=atwice
    )
    asked = AIMessage("", tool_calls=[{"name": "double", "args": {"number": 2}, "id": "1"}])
    await invoke(graph_of(node, state=MessagesState), awaited, {"messages": [asked]})

    assert [[args[0] for args, _ in some] for some in (parsed, calls, tries)] == [[node], [node], [node, node]]
    assert compat.PARSE_TOOL_CALLS.original(*parsed[0][0])[0] == asked.tool_calls


@sync_and_async
async def test_a_tool_that_handles_its_errors_does_so_through_one_function(spy, awaited):
    calls = spy(compat.HANDLE_TOOL_ERROR)

    answer = await invoke(double.model_copy(update={"handle_tool_error": True}), awaited, {"number": -1})

    assert (answer, [type(args[0]) for args, _ in calls]) == ("negative", [ToolException])


@sync_and_async
async def test_with_retry_begins_each_attempt_with_the_run_manager_of_the_whole(spy, awaited):
    runs, attempts = spy(*compat.RUN_WITH_RETRY), spy(compat.BEGIN_RETRY_ATTEMPT)
    chain = RunnableLambda(failing_once()).with_retry(wait_exponential_jitter=False)

    await invoke(chain, awaited, {})

    ((_, options),) = runs
    assert [args[1] for args, _ in attempts] == [options["run_manager"]] * 2


@sync_and_async
async def test_a_models_events_come_through_known_methods_and_can_fill_another_stream(spy, awaited):
    calls, model = spy(*compat.STREAM_MODEL_EVENTS), model_that_says("Hello there")
    if awaited:
        await (await model.astream_events("Hi", version="v3"))
    else:
        assert model.stream_events("Hi", version="v3").output.text == "Hello there"

    (((_, messages), options),) = calls
    fresh = compat.fresh_event_stream(options["stream"])
    for event in compat.message_to_events(AIMessage("Goodbye")):
        fresh.dispatch(event)

    assert (messages, "run_manager" in options) == ([HumanMessage("Hi")], True)
    assert fresh.output_message.text == "Goodbye"


def test_the_handler_of_the_messages_mode_makes_a_model_stream_and_keeps_what_it_has_seen():
    parts, visible = [], []
    handler = compat.StreamMessagesHandler(parts.append, subgraphs=True, parent_ns=())

    def note(part):
        visible.extend(handler.metadata.values())
        parts.append(part)

    handler.stream = note
    graph = graph_of(lambda state: {"messages": model_that_says("Hello there").invoke("Hi")}, state=MessagesState)
    reply = graph.invoke({"messages": []}, {"callbacks": [handler]})["messages"][-1]

    assert [message.text for _, _, (message, _) in parts] == ["Hello", " ", "there"]
    assert {(namespace, metadata["langgraph_node"]) for namespace, metadata in visible} == {((), "node")}
    assert reply.id in handler.seen


def test_a_streaming_handler_makes_a_model_stream_and_is_offered_what_a_runnable_streams():
    heard = []

    class Tap(BaseCallbackHandler, compat.StreamingHandler):
        def on_llm_new_token(self, token, **_):
            heard.append(token)

        def tap_output_iter(self, run_id, output):
            return (chunk.upper() for chunk in output)

    model_that_says("Hello there").invoke("Hi", {"callbacks": [Tap()]})

    assert heard == ["Hello", " ", "there"]
    assert list(RunnableLambda(lambda text: text).stream("a", {"callbacks": [Tap()]})) == ["A"]


def test_a_tool_emits_its_output_through_a_context_variable_and_knows_its_graphs_namespace():
    heard = []

    @tool
    def work(runtime: ToolRuntime) -> str:
        """Show the work."""
        token = compat.TOOL_OUTPUT_WRITER.set(heard.append)
        runtime.emit_output_delta(compat.graph_namespace(get_config()["metadata"]))
        compat.TOOL_OUTPUT_WRITER.reset(token)
        return "done"

    inner = graph_of(ToolNode([work]), state=MessagesState)
    asking = {"messages": [AIMessage("", tool_calls=[{"name": "work", "args": {}, "id": "1"}])]}
    inner.invoke(asking)
    graph_of(inner, state=MessagesState).invoke(asking)

    assert [[part.partition(":")[0] for part in namespace] for namespace in heard] == [[], ["node"]]


def test_a_model_converts_its_input_describes_itself_and_combines_its_outputs():
    model = ChatOpenAI(model="gpt-5", api_key="unused")
    outputs = [{"token_usage": {"total_tokens": count}} for count in (1, 2)]

    assert compat.to_messages(model, "Hi") == [HumanMessage("Hi")]
    assert [compat.describe_model(model)[key] for key in ("ls_provider", "ls_model_name")] == ["openai", "gpt-5"]
    assert compat.combine_outputs(model, outputs)["token_usage"] == {"total_tokens": 3}


def test_langchain_requires_a_finish_reason_only_at_the_providers_own_address(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.delenv(name, raising=False)
    own, other = (ChatOpenAI(model="any", api_key="unused", base_url=url) for url in (None, "http://127.0.0.1:1/v1"))

    assert [compat.requires_finish_reason(model) for model in (own, other)] == [True, False]


def test_chat_anthropic_keeps_its_clients_where_a_copy_can_have_others():
    model = ChatAnthropic(model="any", api_key="unused", max_retries=5)

    assert [getattr(model, name).max_retries for name in compat.ANTHROPIC_CLIENTS] == [5, 5]
    assert vars(model).keys() >= set(compat.ANTHROPIC_CLIENTS)


def test_the_pieces_of_tool_calls_are_joined_by_index_and_not_closed():
    pieces = [("f", '{"a": ', 0), ("g", "{}", 1), (None, '"b', 0)]

    joined = compat.join_tool_calls([tool_call_chunk(name=name, args=text, index=at) for name, text, at in pieces])

    assert [(one["name"], one["args"]) for one in joined] == [("f", '{"a": "b'), ("g", "{}")]


def test_a_tool_shows_whether_it_has_an_async_side_and_which_arguments_a_model_sees():
    class Plain(BaseTool):
        def _run(self):
            return ""

    assert [compat.is_sync_only(one) for one in (Plain(name="plain", description=""), double)] == [True, False]
    assert compat.visible_arguments(double, {"number": 1, "secret": "s"}) == {"number": 1}


def test_a_tools_arguments_can_be_checked_without_running_it():
    compat.check_arguments(double, {"number": "-1"}, None)

    with pytest.raises(ValidationError):
        compat.check_arguments(double, {"number": "many"}, None)


@sync_and_async
async def test_an_error_shows_whether_it_came_before_the_tools_own_code(awaited):
    verdicts = []
    for number in ("many", -1):
        try:
            run = compat.Hook(BaseTool, "arun" if awaited else "run").original(double, {"number": number})
            await run
        except (ValidationError, ToolException) as error:
            verdicts.append(compat.came_from_argument_check(error.with_traceback(error.__traceback__.tb_next)))

    assert verdicts == [True, False]


async def test_a_client_with_no_url_sends_through_the_transport_that_it_is_given(monkeypatch):
    class Transport(httpx.MockTransport):
        def __init__(self, **_):
            super().__init__(lambda request: httpx.Response(200, json=[request.url.path]))

    monkeypatch.setenv("__LANGGRAPH_DEFER_LOOPBACK_TRANSPORT", "")
    for name in ("get_asgi_transport", "_registered_transports"):
        monkeypatch.setattr(compat.sdk_client, name, getattr(compat.sdk_client, name))

    compat.use_sdk_transport(Transport)

    assert await get_client().assistants.search() == ["/assistants/search"]


@pytest.mark.parametrize("update", [{compat.OVERWRITE_KEY: [2]}, {"type": compat.OVERWRITE_KEY, "value": [2]}])
def test_json_can_pass_by_a_reducer_in_two_spellings(update):
    assert graph_of(lambda state: {"log": update}).invoke({"log": [1]}) == {"log": [2]}


def test_a_tool_node_answers_a_call_of_an_unknown_tool_from_a_template():
    asked = AIMessage("", tool_calls=[{"name": "invented", "args": {}, "id": "1"}])

    answer = graph_of(ToolNode([]), state=MessagesState).invoke({"messages": [asked]})["messages"][-1]

    assert answer.content == INVALID_TOOL_NAME_ERROR_TEMPLATE.format(requested_tool="invented", available_tools="")


def test_the_serializer_falls_back_for_an_object_that_it_cannot_rebuild(monkeypatch):
    serde, seen, hook = JsonPlusSerializer(), [], compat.FALL_BACK_ON_STORED_VALUES
    monkeypatch.setattr(*hook, lambda stored, error: seen.append((*stored, type(error))))

    serde.loads_typed(serde.dumps_typed(dataclasses.make_dataclass("Gone", ["id"])(7)))

    assert [one[1:] for one in seen] == [("Gone", {"id": 7}, AttributeError)]


def test_an_error_has_a_note_of_the_task_that_raised_it():
    def faulty(state):
        raise ValueError

    with pytest.raises(ValueError) as raised:
        StateGraph(MessagesState).add_node(faulty).add_edge(START, "faulty").compile().invoke({"messages": []})

    assert compat.TASK_NOTE.search(raised.value.__notes__[0])[1] == "faulty"


def test_an_auth_keeps_its_authenticator_and_each_handler_under_what_it_covers():
    async def anything(ctx, value): ...
    async def threads(ctx, value): ...
    async def reading(ctx, value): ...

    auth = Auth()
    assert (compat.authenticator_of(auth), compat.auth_handler_for(auth, "threads", "read")) == (None, None)
    auth.authenticate(print), auth.on(anything), auth.on.threads(threads), auth.on.threads.read(reading)

    asked = [("threads", "read"), ("threads", "delete"), ("store", "get")]
    assert [compat.auth_handler_for(auth, *one) for one in asked] == [reading, threads, anything]
    assert compat.authenticator_of(auth) is print


def test_a_model_reads_the_call_schema_of_each_tool_that_it_is_given(monkeypatch):
    read, own = [], vars(BaseTool)["tool_call_schema"].fget
    monkeypatch.setattr(BaseTool, "tool_call_schema", property(lambda one: (read.append(one.name), own(one))[1]))

    ChatOpenAI(model="gpt-5-mini", api_key="unused").bind_tools([double.model_copy(update={"name": "renamed"})])

    assert set(read) == {"renamed"}
