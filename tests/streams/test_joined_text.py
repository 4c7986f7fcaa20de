"""A provider's text deltas are joined for watchers, and nothing that the graph sees changes."""

import itertools
import json
import re
import threading
import time
from pathlib import Path
from queue import SimpleQueue

import httpx
import pytest

from stepwell_scheduler.app import thread_segments
from stepwell_scheduler.engine.sdks.joining import DeltaJoiner
from stepwell_state import runs
from tests.streams.joining import talking
from tests.support.probing import deploy
from tests.support.provider import HttpError, LocalProvider, Reply

TEXT = "".join(f"w{n}é " for n in range(60))
CALL = {"name": "look_up", "args": {"order": 7}, "id": "call_1"}
UUID = re.compile(r"[0-9a-f-]{36}")
MODELS = ["chat", "responses", "claude", "gemini"]
both_clients = pytest.mark.parametrize("agent", ["sync", "async"])


class Provider(LocalProvider):
    """Calls `before` with each event of a stream, which it sends once that returns."""

    at_once = False
    """A stream is sent in one write."""

    def before(self, event):
        pass

    def respond(self, api, request):
        response = super().respond(api, request)
        if isinstance(response, dict):
            return response
        return ["\n\n".join(response)] if self.at_once else (self.before(event) or event for event in response)


@pytest.fixture(scope="module")
def server():
    with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, server):
    with deploy(tmp_path_factory.mktemp("probes"), Path(__file__).parent / "joining/stepwell.toml", server.env) as one:
        yield one


@pytest.fixture
def provider(server, deployment):
    server.answer(TEXT)
    yield server
    vars(server).pop("before", None)
    server.at_once = server.keeps_alive = False


@pytest.fixture
def submit(deployment, provider):
    return lambda agent, **state: deployment.client.submit(agent, {"model": "chat", **state}, stream=True)


@pytest.fixture
def given(monkeypatch):
    """The bytes that an SDK has had from a joiner."""
    pieces, join = [], DeltaJoiner.join
    monkeypatch.setattr(DeltaJoiner, "join", lambda *args: pieces.append(joined := join(*args)) or joined)
    return pieces


def tokens(handle):
    return (event.text for event in handle.events() if event.kind == "TOKEN")


def without_ids(value):
    match value:
        case dict():
            named = ("id", "signature", "encrypted_content", "created_at")
            return {UUID.sub("", key): without_ids(one) for key, one in value.items() if key not in named}
        case list():
            return [without_ids(one) for one in value]
    return value


@both_clients
@pytest.mark.parametrize("model", MODELS)
def test_the_final_message_is_that_of_langchain_alone(submit, provider, given, agent, model):
    provider.answer(Reply(TEXT, [CALL], reasoning="Let me see about that."))
    provider.at_once = True
    *_, (_, alone) = talking.blocking.compile().stream({"model": model}, stream_mode=["messages", "values"])

    handle = submit(agent, model=model)

    assert "".join(tokens(handle)) == TEXT
    assert without_ids(handle.wait().output["reply"]) == without_ids(alone["reply"])
    assert 0 < sum(b"\\u00e9" in line or "é".encode() in line for line in b"".join(given).splitlines()) < 10


@pytest.mark.parametrize("reader", ["", "stream"])
@pytest.mark.parametrize("model", MODELS)
def test_streamed_calls_in_a_row_share_one_connection(submit, provider, model, reader):
    provider.keeps_alive = True

    states = [submit("async", model=model, reader=reader).wait().state for _ in range(3)]

    assert (states, len(provider.connections)) == (3 * ["SUCCEEDED"], 1)


@both_clients
def test_a_watcher_has_all_the_text_so_far_whenever_the_provider_stalls(submit, provider, agent):
    stalls, seen = {"w1\\": "w0é ", "w30\\": "w29é ", "w31\\": "w30é ", '"stop"': "w59é "}, SimpleQueue()
    texts = [""]

    def before(event):
        time.sleep(0.004)
        for mark in filter(event.__contains__, stalls):
            while not texts[-1].endswith(stalls[mark]):
                texts.append(texts[-1] + seen.get(timeout=30))

    provider.before = before
    for piece in tokens(handle := submit(agent)):
        seen.put(piece)

    assert (texts[1], texts[-1], handle.wait().output["reply"]["content"]) == ("w0é ", TEXT, TEXT)


@both_clients
@pytest.mark.parametrize("reader", ["stream", "callback", "models_callback"])
def test_code_of_the_graphs_that_reads_the_pieces_gets_each_as_it_was_sent(submit, agent, reader):
    assert submit(agent, reader=reader).wait().output["pieces"] == [f"w{n}é " for n in range(60)]


@both_clients
def test_an_error_in_the_stream_follows_the_text_before_it(submit, provider, agent):
    provider.answer(Reply(TEXT, error=HttpError(400, "that went wrong")))

    handle = submit(agent)

    assert "".join(tokens(handle)) == TEXT
    assert "that went wrong" in handle.wait().error.message


def test_a_cancelled_run_hangs_up_on_its_provider(submit, provider):
    hung_up = threading.Event()

    def endless(api, request):
        chunk = {"id": "a", "choices": [{"index": 0, "delta": {"content": "on "}}]}
        try:
            for _ in range(6000):
                time.sleep(0.005)
                yield f"data: {json.dumps(chunk)}"
        except GeneratorExit:
            hung_up.set()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(provider, "respond", endless)
        for count, _ in enumerate(tokens(handle := submit("async"))):
            if count == 3:
                handle.cancel()

        assert hung_up.wait(20)


def test_an_idle_threads_stream_waits_for_a_hint(deployment, provider, monkeypatch):
    reads, wait_for = SimpleQueue(), thread_segments.wait_for

    def without_polling(woken, seconds):
        reads.put(seconds)
        return wait_for(woken, None)

    monkeypatch.setattr(thread_segments, "wait_for", without_polling)
    with httpx.Client(base_url=deployment.http, trust_env=False, timeout=30) as http:
        thread = http.post("/threads", json={}).json()["thread_id"]
        with http.stream("GET", f"/threads/{thread}/stream?stream_modes=lifecycle") as stream:
            assert reads.get(timeout=30) >= 10
            run = deployment.client.submit("async", {"model": "chat"}, session=thread)

            assert any(run.id in line for line in itertools.islice(stream.iter_lines(), 12))


@pytest.mark.parametrize("fault", [None, "request lost", "reply lost"])
def test_tokens_take_their_own_path_and_are_stored_once_if_that_fails(submit, provider, monkeypatch, fault):
    append, seen, appended = runs.append_events, SimpleQueue(), []

    async def unreliable(*args):
        appended.append(args)
        response = await append(*args) if fault != "request lost" else None
        if fault:
            raise RuntimeError(fault)
        return response

    def before(event):
        # Each word waits for the watcher to have had the one before, so each is a commit.
        if any(f"w{n}\\" in event for n in range(1, 8)):
            seen.get(timeout=30)

    monkeypatch.setattr(runs, "append_events", unreliable)
    provider.before, events = before, []
    for event in (handle := submit("async")).events():
        events.append(event)
        if event.kind == "TOKEN":
            seen.put(event)

    assert len(appended) >= 3
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    assert "".join(event.text for event in events if event.kind == "TOKEN") == TEXT
    assert list(handle.events()) == events
