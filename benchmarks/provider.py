"""A provider of chat completions on loopback, which takes as long as a real one.

It runs in the process that starts the drivers, so its CPU counts for no system.
"""

import asyncio
import contextlib
import json
import random
import re
import secrets
import threading

import uvloop

from benchmarks.systems.servers import HOST

ADDRESS_VARIABLE = "BENCH_PROVIDER_URL"
ROUNDS = 2
TOKENS = 200
_FIRST_SECONDS = 0.2
_TOKEN_SECONDS = 0.01


def answer_to(question):
    """The tokens of the answer, as many as the question's first word says. A watcher can check its text with them."""
    count = int(question.split()[0])
    letters = random.Random(question).randbytes(2 * count).hex()
    return [f" {letters[4 * n : 4 * n + 4]}" for n in range(count)]


@contextlib.contextmanager
def serving():
    """The base URL."""
    loop, writers = uvloop.new_event_loop(), set()

    async def serve(reader, writer):
        writers.add(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while True:
                length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
                await _reply(json.loads(await reader.readexactly(int(length[1]))), writer)
        writers.remove(writer)

    async def stop():
        server.close()
        for writer in writers:
            writer.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    server = loop.run_until_complete(asyncio.start_server(serve, HOST, 0, backlog=1024))
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield f"http://{HOST}:{server.sockets[0].getsockname()[1]}/v1"
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _reply(request, writer):
    messages, start = request["messages"], asyncio.get_running_loop().time() + _FIRST_SECONDS
    if (done := len(messages) // 2) < ROUNDS:
        function = {"name": "fetch", "arguments": json.dumps({"page": done})}
        call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
        message, deltas, finish = {"tool_calls": [call]}, [{"tool_calls": [call | {"index": 0}]}], "tool_calls"
    else:
        tokens = answer_to(messages[0]["content"])
        message, deltas, finish = {"content": "".join(tokens)}, [{"content": token} for token in tokens], "stop"
    read = len(json.dumps(messages)) // 4
    usage = {"prompt_tokens": read, "completion_tokens": len(deltas), "total_tokens": read + len(deltas)}
    head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": 0, "model": request["model"]}

    if not request.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": None} | message, "finish_reason": finish}
        body = json.dumps(head | {"object": "chat.completion", "choices": [choice], "usage": usage}).encode()
        await _until(start + (len(deltas) - 1) * _TOKEN_SECONDS)
        return await _send(writer, _headers("application/json", f"Content-Length: {len(body)}") + body)

    def event(choices, usage=None):
        # OpenAI pads each chunk to a random length.
        rest = {"choices": choices, "usage": usage, "obfuscation": secrets.token_hex(random.randrange(8))}
        return _chunk(json.dumps(head | {"object": "chat.completion.chunk"} | rest, separators=(",", ":")))

    def change(delta, finish=None):
        return event([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])

    await _until(start)
    opening = change({"role": "assistant", "content": "", "refusal": None})
    await _send(writer, _headers("text/event-stream", "Transfer-Encoding: chunked") + opening)
    for place, delta in enumerate(deltas):
        await _until(start + place * _TOKEN_SECONDS)
        await _send(writer, change(delta))
    counted = event([], usage) if request.get("stream_options", {}).get("include_usage") else b""
    return await _send(writer, change({}, finish) + counted + _chunk("[DONE]") + b"0\r\n\r\n")


async def _until(time):
    await asyncio.sleep(time - asyncio.get_running_loop().time())


async def _send(writer, data):
    if writer.is_closing():
        raise ConnectionResetError
    writer.write(data)
    await writer.drain()


def _headers(content_type, length):
    return f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n{length}\r\n\r\n".encode()


def _chunk(data):
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)
