"""What Stepwell relies on in LangChain's chat models, their streams and `with_retry`."""

from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.graph import MessagesState

from stepwell_scheduler.engine import compat
from tests.engine.compat.samples import failing_once, graph_of, invoke, sync_and_async


def model_that_says(text):
    return GenericFakeChatModel(messages=iter([AIMessage(text)]))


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
