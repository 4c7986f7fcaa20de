import openai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_google_genai import ChatGoogleGenerativeAI, GoogleGenerativeAIEmbeddings
from langchain_openai import AzureChatOpenAI, ChatOpenAI, OpenAIEmbeddings

from stepwell.testing import tool_call
from tests.support.provider import HttpError, LocalProvider, Reply

CLIENTS = {
    "chat": lambda server, **options: chat(server, stream_usage=True, **options),
    "responses": lambda server, **options: chat(server, use_responses_api=True, **options),
    "azure": lambda server, **options: AzureChatOpenAI(
        azure_endpoint=server.origin,
        azure_deployment="test",
        api_version="2024-10-21",
        api_key="unused",
        stream_usage=True,
        **options,
    ),
    "anthropic": lambda server, **options: ChatAnthropic(
        model="test", base_url=server.origin, api_key="unused", **options
    ),
    "gemini": lambda server, **options: ChatGoogleGenerativeAI(
        model="gemini-3-flash-preview", base_url=server.origin, api_key="unused", **options
    ),
}
every_client = pytest.mark.parametrize("client", CLIENTS)


@pytest.fixture(scope="module")
def provider():
    with LocalProvider() as provider:
        yield provider


def chat(server, **options):
    return ChatOpenAI(model="test", base_url=server.url, api_key="unused", max_retries=0, **options)


def shout(word: str) -> str:
    """Say a word loudly."""
    return word.upper()


@every_client
@pytest.mark.parametrize("streaming", [False, True])
def test_the_real_client_completes_a_turn_with_tools(provider, client, streaming):
    calls = [tool_call("shout", word="héllo there"), tool_call("shout", word="you")]
    provider.answer(Reply("One moment.", calls, reasoning="Both, then."), "All done.")
    messages = create_agent(CLIENTS[client](provider, streaming=streaming), [shout]).invoke({"messages": "Go"})[
        "messages"
    ]

    replies = [message for message in messages if message.type == "ai"]
    assert [one.text for one in messages] == ["Go", "One moment.", "HÉLLO THERE", "YOU", "All done."]
    assert [request.streamed for request in provider.received] == [streaming] * 2
    assert [reply.usage_metadata["total_tokens"] for reply in replies] == [one.tokens.total for one in provider.bill]


def test_a_stream_has_usage_only_when_asked():
    with LocalProvider(lambda _: "two words") as server:
        pieces = list(chat(server, stream_usage=False).stream("Hello"))

    assert [piece.content for piece in pieces if piece.content] == ["two ", "words"]
    assert not any(piece.usage_metadata for piece in pieces)


@pytest.mark.parametrize("streaming", [False, True])
def test_usage_can_be_withheld(streaming):
    with LocalProvider(lambda _: "Hi", report_usage=False) as server:
        assert chat(server, streaming=streaming, stream_usage=True).invoke("Hello").usage_metadata is None


def test_a_scripted_error_reaches_the_client():
    with LocalProvider(lambda _: HttpError(429, "slow down")) as server, pytest.raises(openai.RateLimitError) as caught:
        chat(server).invoke("Hello")

    assert "slow down" in str(caught.value)


CALLS = AIMessage("", tool_calls=[{"name": "shout", "args": {}, "id": name} for name in "ab"])
A, B, HUMAN = ToolMessage("A", tool_call_id="a"), ToolMessage("B", tool_call_id="b"), HumanMessage("Hello")


@pytest.mark.parametrize(
    "messages",
    [[CALLS], [CALLS, A], [A], [CALLS, A, HUMAN, B], [CALLS, HUMAN], [CALLS, A, A, B], [CALLS, A, B, HUMAN, B]],
    ids=["unanswered", "half answered", "no call", "message between", "moved on", "answered twice", "answered late"],
)
def test_broken_pairing_is_refused(messages):
    with LocalProvider(lambda _: "Hi") as server, pytest.raises(openai.BadRequestError):
        chat(server).invoke([HUMAN, *messages])

    assert len(server.refusals) == 1


def test_answers_may_come_in_any_order_and_ids_may_recur():
    with LocalProvider(lambda _: "Hi") as server:
        assert chat(server).invoke([HUMAN, CALLS, B, A, HUMAN, CALLS, A, B]).content == "Hi"


@every_client
def test_each_format_has_a_window_and_a_length_limit(provider, client, monkeypatch):
    monkeypatch.setattr(provider, "window", 200)
    provider.answer("word " * 100)
    model = CLIENTS[client](provider, max_tokens=20)

    assert model.invoke("Hello").usage_metadata["output_tokens"] == 20
    with pytest.raises(Exception, match=r"context length|context window|too long|exceeds the maximum"):
        model.invoke("word " * 200)
    assert len(provider.bill) == 1


@every_client
def test_an_error_inside_a_stream_reaches_the_client(provider, client):
    provider.answer(Reply("It is", error=HttpError(429, "slow down")))
    pieces = []
    with pytest.raises(Exception, match="slow down"):
        pieces.extend(piece.text for piece in CLIENTS[client](provider).stream("Hello"))

    assert "".join(pieces) == "It is"


@pytest.mark.parametrize("client", ["responses", "anthropic", "gemini"])
def test_the_other_formats_refuse_an_unanswered_call(provider, client):
    provider.answer("Hi")
    with pytest.raises(Exception, match="400"):
        CLIENTS[client](provider).invoke([HUMAN, CALLS, A, HUMAN])

    assert len(provider.refusals) == 1


def test_claudes_thinking_is_bound_to_what_precedes_it(provider):
    provider.answer(Reply("Hi", reasoning="A greeting."))
    model = CLIENTS["anthropic"](provider)
    reply = model.invoke([HUMAN])

    assert model.invoke([HUMAN, reply, HUMAN]).text == "Hi"
    with pytest.raises(Exception, match="bound to a different conversation"):
        model.invoke([HumanMessage("Edited"), reply, HUMAN])


@pytest.mark.parametrize(("kept", "problem"), [(0, "required following item"), (1, "required 'reasoning' item")])
def test_a_reasoning_item_stays_with_the_item_after_it(provider, kept, problem):
    provider.answer(Reply("Hi", reasoning="A greeting."))
    responses = openai.OpenAI(base_url=provider.url, api_key="unused").responses
    item = responses.create(model="test", input="Hello").output[kept].to_dict()

    with pytest.raises(openai.BadRequestError, match=problem):
        responses.create(model="test", input=[item, {"role": "user", "content": "Again"}])


def test_gemini_wants_its_thought_signature_back(provider):
    call, result = {"function_call": {"name": "shout"}}, {"function_response": {"name": "shout", "response": {}}}
    contents = [
        {"role": "user", "parts": [{"text": "Go"}]},
        {"role": "model", "parts": [call]},
        {"role": "user", "parts": [result]},
    ]
    model = CLIENTS["gemini"](provider)

    with pytest.raises(Exception, match="missing a thought_signature"):
        model.client.models.generate_content(model=model.model, contents=contents)


def test_embeddings_are_billed(provider):
    provider.reset()
    for model in (
        OpenAIEmbeddings(
            model="text-embedding-3-small", base_url=provider.url, api_key="unused", check_embedding_ctx_length=False
        ),
        GoogleGenerativeAIEmbeddings(model="gemini-embedding-001", base_url=provider.origin, api_key="unused"),
    ):
        first, second, third = model.embed_documents(["red fox", "fox red", "hen"])
        assert first == second != third

    assert (provider.total_tokens, provider.usd) == (16, pytest.approx(8 * (0.02 + 0.15) / 1e6))
