import socket

import httpx

from tests.console.web_client import words


async def test_a_page_says_that_the_scheduler_is_down(serve, standalone_url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        observer = await serve("observer", redis_url=standalone_url, scheduler_address=address, state_address=address)
        async with httpx.AsyncClient(base_url=f"http://{observer.http_address}", timeout=60, trust_env=False) as web:
            page = await web.get("/")
            foreign = await web.get("/", headers={"Host": "example.invalid"})
            posted = await web.post("/logout", headers={"Origin": "https://example.invalid"})

    assert f"reach the scheduler service at {address}" in words(page, 503)
    assert "data-refresh" in page.text
    assert "does not answer to the name" in words(foreign, 403)
    assert "may not call this port" in words(posted, 403)
