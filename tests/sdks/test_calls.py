"""Calls through the providers' own SDKs, with no policy set."""

import contextlib
import gc
import gzip
import json
import socket
import subprocess
import sys
import threading

import anthropic
import httpx
import httpx2
import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langgraph.func import task
from websockets.sync.client import connect
from websockets.sync.server import serve

from stepwell_scheduler.engine.sdks import google
from tests.sdks.clients import APIS, KEY, MODELS, MODES, Clients, steady
from tests.sdks.outcomes import REPLY, assert_billed, every_format, failure, notices, output, whole_and_streamed
from tests.support.provider import HttpError, Reply, Tokens

HELLO = [{"role": "user", "content": "Hello"}]


def mocked(handler, http=httpx2, **options):
    """An OpenAI client whose server is a function."""
    inner = http.Client(transport=http.MockTransport(handler))
    return openai.OpenAI(base_url="http://127.0.0.1/v1", api_key=KEY, http_client=inner, **options)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("mode", MODES)
def test_a_call_gets_the_same_reply_as_alone_and_is_traced_and_charged_as_billed(provider, clients, start, api, mode):
    provider.answer(REPLY)
    alone, sent = clients.ask(api, "stream" in mode), provider.requests
    provider.reset()

    handle = start(clients.asking(api, mode))

    assert (steady(output(handle)), provider.requests) == (steady(alone), sent)
    assert_billed(handle, provider)
    (step,) = handle.trace().steps
    assert (step.name, step.usage.steps, step.usage.cached_tokens) == (MODELS[api], 1, 300)
    assert [one["type"] for one in step.input] == ["system", "human"]
    assert [(one["name"], one["args"]) for one in step.output["tool_calls"]] == [("mail", {"to": "the team, héllo"})]
    assert step.output["additional_kwargs"] == {}


@pytest.mark.parametrize("api", APIS)
def test_streamed_calls_in_a_row_share_one_connection(provider, start, api):
    provider.keeps_alive, own = True, Clients(provider)

    for _ in range(3):
        output(start(own.asking(api, "async stream")))

    assert len(provider.connections) == 1


@whole_and_streamed
@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("chat", Reply("Hi", tokens=Tokens(900, 70, cached=300), tier="priority")),
        ("responses", Reply("Hi", tokens=Tokens(900, 70, cached=300), tier="flex")),
        ("anthropic", Reply("Hi", tokens=Tokens(900, 70, cached=100, written=200, written_for_long=300))),
        ("anthropic", Reply("Hi", tokens=Tokens(900, 70, searches=2))),
        ("gemini", Reply("Hi", tokens=Tokens(900, 70, audio_input=400), tier="flex")),
    ],
)
def test_tiers_cache_writes_and_searches_are_charged_as_billed(provider, clients, start, api, reply, mode):
    provider.answer(reply)
    output(handle := start(clients.asking(api, mode)))
    assert_billed(handle, provider)


def test_an_azure_deployment_is_priced_as_the_model_that_serves_it(provider, clients, start):
    provider.deployments.update(talk="gpt-4o", vectors="text-embedding-3-small")

    def work():
        clients.of("azure").chat.completions.create(model="talk", messages=HELLO)
        clients.of("azure").embeddings.create(model="vectors", input="Hello")

    output(handle := start(work))
    assert_billed(handle, provider)


def test_claude_is_priced_and_guarded_on_vertex_ai_and_bedrock_and_in_a_compressed_reply(start):
    text, usage = {"type": "text", "text": "ann@example.com"}, {"input_tokens": 100, "output_tokens": 10}
    body = gzip.compress(
        json.dumps({"type": "message", "content": [text], "stop_reason": "end_turn", "usage": usage}).encode()
    )
    headers = {"content-encoding": "gzip", "content-type": "application/json"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=body))
    options = {"base_url": "http://127.0.0.1/v1", "http_client": httpx2.Client(transport=transport)}
    vertex = anthropic.AnthropicVertex(region="us-east5", project_id="shop", access_token=KEY, **options)
    bedrock = anthropic.AnthropicBedrock(aws_region="us-east-1", api_key=KEY, **options)
    models = {vertex: "claude-sonnet-4-5@20250929", bedrock: "us.anthropic.claude-sonnet-4-5-20250929-v1:0"}

    def work():
        replies = [one.messages.create(model=name, messages=HELLO, max_tokens=10) for one, name in models.items()]
        return [reply.content[0].text for reply in replies]

    handle = start(work, "redacting")
    assert output(handle) == ["[REDACTED_EMAIL]"] * 2
    assert [(step.usage.total_tokens, step.usage.usd > 0) for step in handle.trace().steps] == [(110, True)] * 2


@pytest.mark.parametrize("mode", MODES)
def test_geminis_requests_join_when_they_bypass_httpx(provider, clients, start, monkeypatch, mode):
    """As they do through aiohttp whenever that is installed."""
    assert all(google.bypasses_httpx(clients.of("gemini")._api_client, one) in (True, False) for one in (True, False))
    monkeypatch.setattr(google, "bypasses_httpx", lambda *_: True)
    provider.answer(REPLY)
    alone = clients.ask("gemini", "stream" in mode)
    provider.answer(HttpError(503), REPLY)

    handle = start(clients.asking("gemini", mode), "retrying")

    assert steady(output(handle)) == steady(alone)
    assert_billed(handle, provider)
    provider.answer(HttpError(403))
    assert start(clients.asking("gemini", mode)).wait(30).error.type == "ClientError"


@pytest.mark.slow
def test_googles_sdk_is_instrumented_when_a_project_imports_it_and_not_before():
    script = f"""
import sys
from stepwell_scheduler.engine.instrument import instrument
instrument()
assert not {{"openai", "anthropic", "google.genai"}} & sys.modules.keys()
from google.genai._api_client import BaseApiClient
for name in {[*google.TRIES, *google.TRIES.values()]}:
    assert "stepwell" in getattr(BaseApiClient, name).__code__.co_filename, name
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("http", [httpx, httpx2])
def test_a_streams_first_piece_reaches_the_graph_before_the_provider_sends_the_next(start, http):
    has_arrived = threading.Event()

    def pieces():
        # An event can be cut anywhere, and its lines can end in either way.
        yield b'data: {"choices": [{"index": 0, "delta": {"content": "Hel"}}]}\r\n\r'
        yield b"\ndata: "
        assert has_arrived.wait(30)
        yield b'{"choices": [{"index": 0, "delta": {"content": "lo"}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'

    def work():
        client, texts = mocked(lambda _: http.Response(200, content=pieces()), http), []
        for chunk in client.chat.completions.create(model="gpt-5", messages=HELLO, stream=True):
            texts.append(chunk.choices[0].delta.content)
            has_arrived.set()
        return texts

    handle = start(work)
    assert output(handle) == ["Hel", "lo"]
    assert handle.trace().steps[0].output["content"] == "Hello"


@every_format
def test_a_stream_that_is_left_early_is_charged_and_frees_its_slot(provider, clients, start, api):
    provider.answer(Reply("A long reply"))

    async def work():
        opened = clients.begin(api, True, awaited=True)
        async with contextlib.aclosing(await opened) if api == "gemini" else opened as stream:
            async for _ in stream:
                break
        return await clients.aask(api)

    output(handle := start(work, "single_file"))
    steps = handle.trace().steps
    assert [(step.usage.total_tokens > 0, step.error) for step in steps] == [(True, None)] * 2


@every_format
def test_a_stream_that_is_dropped_unclosed_does_not_wait_for_the_collector(provider, clients, start, api):
    provider.answer(Reply("A long reply"))
    options = {} if api == "gemini" else {"stream": True}

    @task
    async def peek():
        async for _ in await clients.begin(api, api == "gemini", awaited=True, **options):
            break

    async def work():
        await peek()
        return await clients.aask(api)

    gc.disable()
    try:
        output(handle := start(work, "single_file"))
    finally:
        gc.enable()
    assert [step.error for step in handle.trace().steps] == [None, None]


@pytest.mark.parametrize("streaming", [False, True])
def test_a_langchain_models_call_is_counted_once(provider, start, streaming):
    options = {"api_key": KEY, "streaming": streaming}
    models = [
        ChatOpenAI(model="gpt-5", base_url=provider.url, stream_usage=True, **options),
        ChatAnthropic(model="claude-sonnet-4-5", base_url=provider.origin, **options),
        ChatGoogleGenerativeAI(model="gemini-2.5-flash", base_url=provider.origin, **options),
    ]

    async def work():
        return [(await model.ainvoke("Hi")).text + next(iter([*model.stream("Hi")])).text for model in models]

    output(handle := start(work))
    assert len(handle.trace().steps) == 6
    assert_billed(handle, provider)


def test_other_http_traffic_is_untouched(provider, clients, start):
    def work():
        by_hand = httpx.post(f"{provider.url}/chat/completions", json={"model": "gpt-5", "messages": HELLO})
        client = mocked(lambda request: httpx2.Response(200, json={"id": request.url.path}))
        return by_hand.status_code, client.moderations.create(input="Hi").id, client.responses.retrieve("one").id

    handle = start(work, "blocking")

    assert output(handle) == [200, "/v1/moderations", "/v1/responses/one"]
    assert (handle.trace().steps, notices(handle)) == ([], [])


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"[]", b'{"choices": [7]}'])
def test_a_reply_in_no_known_form_reaches_the_graph_and_is_charged_as_an_estimate(start, body):
    def work():
        client = mocked(lambda _: httpx2.Response(200, content=body))
        return client.chat.completions.with_raw_response.create(model="gpt-5", messages=[7, {"role": 1}]).text

    handle = start(work)
    assert output(handle) == body.decode()
    assert handle.get().usage.estimated and handle.get().usage.total_tokens > 0
    assert "cannot read the reply of gpt-5" in start(work, "redacting").wait(30).error.message


@pytest.mark.parametrize("fails", ["status", "stream", "connection"])
def test_no_credential_reaches_the_trace_even_if_an_error_quotes_it(start, fails):
    def quoting(request):
        quote = f"{request.headers['authorization']} at {request.url}"
        if fails == "connection":
            raise httpx2.ConnectError(quote)
        text = f'{{"error": {{"message": "{quote}"}}}}'
        return httpx2.Response(401, text=text) if fails == "status" else httpx2.Response(200, text=f"data: {text}\n\n")

    def work():
        client = mocked(quoting, max_retries=0, default_query={"key": "a-secret-in-the-url"})
        list(client.chat.completions.create(model="gpt-5", messages=HELLO, stream=True))

    run = failure(handle := start(work))
    assert run.error.type == {"status": "AuthenticationError", "stream": "APIError"}.get(fails, "APIConnectionError")
    assert "[redacted]" in handle.trace().steps[0].error.message and "[redacted]" in run.error.traceback
    assert_no_key(handle)


def test_a_key_that_ends_with_a_newline_is_not_quoted_in_the_runs_error(provider, start):
    """The HTTP library refuses such a header, and shows it."""
    client = openai.OpenAI(base_url=provider.url, api_key=f"{KEY}\n", max_retries=0)

    run = failure(handle := start(lambda: client.responses.create(model="gpt-5", input="Hi")))

    assert "Illegal header value" in run.error.traceback
    assert_no_key(handle)


@pytest.mark.parametrize(
    ("key", "streamed"), [(f"{KEY}\n", False), (f"{KEY}\u200b", True)], ids=["newline", "no ASCII"]
)
def test_nor_is_the_mistyped_key_of_a_langchain_model(start, key, streamed):
    model = ChatOpenAI(model="gpt-5", api_key=key, max_retries=0)

    failure(handle := start(lambda: list(model.stream("Hi")) if streamed else model.invoke("Hi")))

    assert_no_key(handle)


def test_nor_is_a_header_of_a_langchain_model_that_its_server_quotes(start):
    def quoting(request):
        return httpx2.Response(401, json={"error": {"message": f"{request.headers['x-gateway-token']} is unknown"}})

    client = httpx2.Client(transport=httpx2.MockTransport(quoting))
    model = ChatOpenAI(model="gpt-5", http_client=client, default_headers={"x-gateway-token": KEY})

    run = failure(handle := start(lambda: model.invoke("Hi")))

    assert "[redacted] is unknown" in run.error.message
    assert_no_key(handle)


def test_a_credential_in_a_requests_body_is_not_traced(provider, clients, start):
    server = {"type": "mcp", "server_label": "shop", "server_url": provider.url, "authorization": KEY}

    output(handle := start(lambda: clients.of("chat").responses.create(model="gpt-5", input="Hi", tools=[server]).id))

    assert_no_key(handle)


def assert_no_key(handle):
    stored = repr((handle.get(), handle.trace(), list(handle.events()), handle.recording()))
    assert KEY not in stored and "secret-in-the-url" not in stored


@pytest.mark.parametrize("awaited", [False, True])
def test_a_websocket_to_a_model_is_named_and_a_guardrail_keeps_it_shut(start, awaited):
    opened = []
    with serve(lambda connection: opened.append(connection.request.path), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.socket.getsockname()[1]}"
        client = (openai.AsyncOpenAI if awaited else openai.OpenAI)(base_url=f"http://{address}/v1", api_key=KEY)

        def work():
            with connect(f"ws://{address}/other/realtime") as other:
                list(other)
            connect_the_sdk()

        def connect_the_sdk():
            with client.responses.connect() as connection:
                list(connection)

        async def awork():
            async with client.responses.connect() as connection:
                [_ async for _ in connection]

        output(handle := start(awork if awaited else work))
        assert [one.partition(",")[0] for one in notices(handle)] == ["Stepwell cannot read a WebSocket to /responses"]
    assert opened.count("/v1/responses") == 1

    # That server would wait out its timeout for a handshake that never comes.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client.base_url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        assert failure(start(awork if awaited else connect_the_sdk, "blocking")).reason == "GUARDRAIL"
        with listener.accept()[0] as accepted, contextlib.suppress(BlockingIOError):
            assert accepted.recv(1, socket.MSG_DONTWAIT) == b""


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_request_that_cannot_be_read_is_named_and_a_guardrail_blocks_its_text(start):
    sent = []
    client = mocked(lambda request: sent.append(request.url.path) or httpx2.Response(200, json={}))

    def work():
        client.images.generate(prompt="A cat")
        client.images.generate(prompt="A dog")
        client.completions.create(model="old", prompt="Hello")

    output(handle := start(work))
    assert [one.partition(",")[0] for one in notices(handle)] == [
        "Stepwell cannot read a request to /images/generations",
        "Stepwell cannot read a request to /completions",
    ]
    sent.clear()
    run = start(work, "blocking").wait(30)
    assert (run.reason, sent) == ("GUARDRAIL", ["/v1/images/generations"] * 2)
    assert "'emails' cannot read the reply to a request to /completions" in run.error.message
