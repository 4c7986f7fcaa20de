"""An app with no middleware, on a deployment that has removed the server's own pages."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.routes.conftest import PROJECT
from tests.support.deployments import InProcessDeployment


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(PROJECT / "bare.json") as one:
        yield one


def test_the_api_answers_while_a_route_blocks(web):
    app = sys.modules["bare_app"]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(web.get, "/block")
        assert app.blocked.wait(30)
        created = web.post("/threads")
        app.unblocked.set()

        assert (created.status_code, answer.result().json()) == (200, True)


def test_a_route_that_asks_learns_that_its_client_has_left(url):
    app = sys.modules["bare_app"]
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30) as wire:
        wire.sendall(b"GET /poll HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert app.polling.wait(30)
        assert not app.abandoned.is_set()

    assert app.abandoned.wait(30)


def test_only_the_probe_is_left_of_the_servers_pages(web):
    assert [web.get(path).status_code for path in ("/", "/info", "/openapi.json", "/metrics")] == [404] * 4
    assert (web.get("/ok").json(), web.get("/docs").json()) == ({"ok": True}, "the project's")
