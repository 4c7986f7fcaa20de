"""The joining of a stream's text, on the bytes that a network can give."""

import asyncio
import json
import random
import socket
import ssl
import threading
import time
import zlib

import httpx
import httpx2
import pytest

from stepwell_scheduler.engine.sdks import joining
from stepwell_scheduler.engine.sdks.formats.anthropic_messages import Messages
from stepwell_scheduler.engine.sdks.formats.gemini import GenerateContent
from stepwell_scheduler.engine.sdks.formats.openai_chat import ChatCompletions
from stepwell_scheduler.engine.sdks.formats.openai_responses import Responses
from stepwell_scheduler.engine.sdks.joined_body import join_text
from stepwell_scheduler.engine.sdks.joining import DeltaJoiner
from tests.access.certificates import Authority

CHAT = ChatCompletions()
SSE = {"content-type": "text/event-stream"}


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def chat(text, delta=(), head=(), **choice):
    return event(
        {"id": "a", "choices": [{"index": 0, "delta": {"content": text, **dict(delta)}, **choice}], **dict(head)}
    )


def responses(text, **fields):
    place = {"item_id": "a", "output_index": 0, "content_index": 0}
    return event({"type": "response.output_text.delta", "delta": text, **place, **fields})


def claude(index=0, type="text_delta", **delta):
    return event({"type": "content_block_delta", "index": index, "delta": {"type": type, **delta}})


def gemini(text, part=(), **candidate):
    return event({"candidates": [{"content": {"parts": [{"text": text, **dict(part)}]}, **candidate}]})


def texts(stream):
    return [json.loads(line[5:])["choices"][0]["delta"]["content"] for line in stream.splitlines() if line]


@pytest.mark.parametrize(
    ("format", "plain", "other"),
    [
        (CHAT, chat("a"), chat("b", logprobs={"content": [{"token": "b"}]})),
        (CHAT, chat("a"), chat("b", finish_reason="stop")),
        (CHAT, chat("a"), chat("b", index=1)),
        (CHAT, chat("a"), chat("b", head={"usage": {"total_tokens": 3}})),
        (CHAT, chat("a"), chat("b", head={"citations": ["x"]})),
        (CHAT, chat("a"), chat("b", delta={"reasoning_content": "hm"})),
        (CHAT, chat("a"), chat("b", delta={"tool_calls": [{"index": 0}]})),
        (CHAT, chat("a"), chat([{"type": "text"}])),
        (CHAT, chat("a"), chat("\ud83d")),
        (CHAT, chat("a"), event({"error": {"message": "no"}})),
        (CHAT, chat("a"), b"data: {\n\n"),
        (CHAT, chat("a"), b": still here\n\n"),
        (Responses(), responses("a"), responses("b", logprobs=[{"token": "b"}])),
        (Responses(), responses("a"), responses("b", content_index=1)),
        (Responses(), responses("a"), responses("b", type="response.reasoning_summary_text.delta")),
        (Messages(), claude(text="a"), claude(1, text="b")),
        (Messages(), claude(text="a"), claude(type="citations_delta", citation={})),
        (Messages(), claude(text="a"), claude(type="thinking_delta", thinking="hm")),
        (GenerateContent(), gemini("a"), gemini("b", {"thought": True})),
        (GenerateContent(), gemini("a"), gemini("b", {"thoughtSignature": "x"})),
        (GenerateContent(), gemini("a"), gemini("b", citationMetadata={"citations": [{}]})),
    ],
)
def test_text_is_not_joined_with_or_across_anything_else(format, plain, other):
    before, found, after = DeltaJoiner(format).join(2 * plain + other + 2 * plain).partition(other)

    assert (found, before) == (other, after)
    assert before.count(b"data:") == before.count(b'"aa"') == 1


def test_the_text_is_the_same_wherever_the_network_cuts_the_stream():
    chance, words = random.Random(1), ["é", '"', "\n\n", "😀", "\\", "data: ", "\u2028"]
    for ending in (b"\n\n", b"\r\n\r\n") * 50:
        sent = chance.choices(words, k=30)
        stream, joiner, given = b"".join(chat(word)[:-2] + ending for word in sent), DeltaJoiner(CHAT), b""
        while stream:
            cut = chance.randrange(1, 300)
            given, stream = given + joiner.join(stream[:cut]), stream[cut:]

        assert "".join(texts(given)) == "".join(sent)


def test_events_with_no_blank_line_between_them_are_not_held():
    joiner, line = DeltaJoiner(CHAT), chat("a")[:-1]

    assert [joiner.join(line), joiner.join(line), joiner.rest()] == [line, line, b""]


async def read(pieces, *, awaited, headers=SSE, into):
    async def apieces():
        for piece in pieces:
            yield piece

    response = httpx.Response(200, headers=headers, content=apieces() if awaited else pieces)
    join_text(httpx, response, CHAT, awaited=awaited)
    if awaited:
        async for piece in response.aiter_bytes():
            into += piece
    else:
        for piece in response.iter_bytes():
            into += piece


@pytest.mark.parametrize("awaited", [False, True])
async def test_a_compressed_stream_is_joined_too(awaited):
    packer, given = zlib.compressobj(wbits=31), bytearray()
    packed = [packer.compress(3 * chat("a")) + packer.flush(zlib.Z_SYNC_FLUSH), packer.flush()]

    await read(iter(packed), awaited=awaited, headers=SSE | {"content-encoding": "gzip"}, into=given)

    assert texts(given) == ["aaa"]


@pytest.mark.parametrize("awaited", [False, True])
async def test_a_broken_connection_raises_after_all_that_came_before(awaited):
    def pieces():
        yield chat("a") + b"data: {"
        raise httpx.ReadError("reset")

    with pytest.raises(httpx.ReadError):
        await read(pieces(), awaited=awaited, into=(given := bytearray()))

    assert given == chat("a") + b"data: {"


@pytest.mark.parametrize("awaited", [False, True])
async def test_closing_a_stalled_stream_hangs_up_and_ends_its_reader(awaited):
    def serve():
        with listener.accept()[0] as connection:
            connection.settimeout(30)
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + chat("a"))
            return connection.recv(1)

    def read_one():
        with httpx.Client(trust_env=False, timeout=None) as client:
            with client.stream("GET", url) as response:
                first = next(pieces := join_text(httpx, response, CHAT, awaited=False).iter_bytes())
            for reader in [one for one in threading.enumerate() if one.name == "stream-reader"]:
                reader.join(20)
                assert not reader.is_alive()
            pieces.close()
        return first

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        served = asyncio.create_task(asyncio.to_thread(serve))
        if awaited:
            async with httpx.AsyncClient(trust_env=False) as client, client.stream("GET", url) as response:
                first = await anext(join_text(httpx, response, CHAT, awaited=True).aiter_bytes())
        else:
            first = await asyncio.to_thread(read_one)

        assert (first, await served) == (chat("a"), b"")


async def test_text_that_comes_at_every_turn_of_a_busy_loop_is_passed_on_as_it_comes():
    sent, given = 0, []

    async def pieces():
        nonlocal sent
        while sent < 500 and len(given) < 3:
            sent += 1
            yield chat("a")
            await asyncio.sleep(0)
            time.sleep(0.006)  # noqa: ASYNC251

    response = join_text(httpx, httpx.Response(200, headers=SSE, content=pieces()), CHAT, awaited=True)
    async for piece in response.aiter_bytes():
        given += texts(piece)

    assert "".join(given) == sent * "a"
    assert len(given[0]) <= 2
    assert max(map(len, given)) < 10


def test_a_sync_client_does_not_pause_while_it_is_behind_a_provider_that_speaks_tls(tmp_path, monkeypatch):
    """TLS gives one record for each read, where a plain socket gives all that has arrived."""
    tls, all_sent = Authority(tmp_path).identity("provider"), threading.Event()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.cert, tls.key)
    monkeypatch.setattr(joining, "_UNPACED_SECONDS", -1)
    monkeypatch.setattr(joining, "beat_after", lambda now: now + 20)
    # Hundreds of these reads outlast a round of gathering on any machine.
    receive = ssl.SSLSocket.recv
    monkeypatch.setattr(ssl.SSLSocket, "recv", lambda *args: time.sleep(0.0001) or receive(*args))

    def serve():
        with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            for data in [*200 * [chat("a")], chat("", finish_reason="stop")]:
                connection.sendall(data)
        all_sent.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url, trust = f"https://127.0.0.1:{listener.getsockname()[1]}", ssl.create_default_context(cafile=tls.ca)
        with httpx.Client(verify=trust, trust_env=False) as client, client.stream("GET", url) as response:
            assert all_sent.wait(30)
            began, given = time.monotonic(), join_text(httpx, response, CHAT, awaited=False).read()

    assert "".join(texts(given)) == 200 * "a"
    assert time.monotonic() - began < 20


def test_a_joined_response_knows_how_long_it_took():
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=SSE, content=iter([chat("a")])))
    with httpx2.Client(transport=transport) as client, client.stream("GET", "http://127.0.0.1") as response:
        join_text(httpx2, response, CHAT, awaited=False).read()

    assert response.elapsed.total_seconds() > 0
