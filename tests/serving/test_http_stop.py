"""A request that outlasts its server's stop."""

import asyncio
import socket

import httpx

from stepwell._serving import http


async def test_it_is_told_to_call_again(monkeypatch):
    monkeypatch.setattr(http, "_CLOSING_SECONDS", 0)
    entered = asyncio.Event()

    async def app(scope, receive, send):
        entered.set()
        await asyncio.Event().wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
            async with http.serving_http(app, listener, None, mutual=False):
                asking = asyncio.create_task(client.get(url))
                await entered.wait()
            response = await asking
    assert (response.status_code, response.json()["code"]) == (503, "UNAVAILABLE")
