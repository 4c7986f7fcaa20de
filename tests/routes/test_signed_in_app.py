"""The project's own routes together with its own sign-in."""

import json

import pytest
from langgraph_sdk.errors import PermissionDeniedError
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.routes.conftest import PROJECT, bearer
from tests.support.deployments import InProcessDeployment

SETTINGS = {
    "middleware_first": {},
    "auth_first": {"STEPWELL_HTTP__MIDDLEWARE_ORDER": "auth_first"},
    "no_middleware": {"STEPWELL_HTTP__APP": "./members_app.py:plain"},
}


@pytest.fixture(scope="module", params=SETTINGS)
def order(request):
    return request.param


@pytest.fixture(scope="module")
def stepwell(order):
    own = {"STEPWELL_STORE__USER_NAMESPACES": '[["memories", "{user}"]]'}
    with InProcessDeployment(PROJECT / "members.json", auth=True, env=SETTINGS[order] | own) as one:
        yield one


def test_a_route_has_its_users_rights_and_no_more(web, url):
    thread = web.post("/threads", headers=bearer("ann")).json()["thread_id"]

    ann, bob = (web.post("/mine", json=[1], headers=bearer(name)).json() for name in ("ann", "bob"))

    assert (ann, bob) == (["ann", ["read"], [1], [1], [thread]], ["bob", ["read"], [1], [1], []])
    with connect(f"ws{url.removeprefix('http')}/socket", additional_headers=bearer("bob"), proxy=None) as socket:
        assert json.loads(socket.recv()) == ["bob", 0]
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"ws{url.removeprefix('http')}/socket", proxy=None)


@pytest.mark.parametrize("path", ["/mine", "/threads/search"])
def test_authenticate_reaches_the_app_and_what_its_lifespan_made(web, order, path):
    refusals = [web.post(path, json={}, headers=bearer(name)).json()["detail"] for name in ("stranger", "eve")]
    by_cookie = web.post(path, json={}, headers={"cookie": "name=ann"})

    assert refusals == ["who?", "banned"]
    assert by_cookie.status_code == (200 if order == "middleware_first" else 401)


@pytest.mark.parametrize("path", ["/mine", "/threads/search"])
def test_authenticate_gets_no_body_that_is_over_the_limit(web, monkeypatch, path):
    monkeypatch.setattr("stepwell_scheduler.http_api.body.MAX_BYTES", 100)

    declared, chunked = (web.post(path, content=body) for body in (b" " * 101, iter([b" " * 60] * 2)))

    assert (declared.status_code, chunked.status_code) == (413, 413)


def test_middleware_that_calls_the_api_on_its_own_calls_is_stopped(stepwell, web, order):
    answer = web.post("/assistants/count", json={}, headers=bearer("ann"), timeout=10)

    assert answer.status_code == (200 if order == "no_middleware" else 500)


def test_a_filter_lets_nobody_write_below_another_users_namespace(sdk_for):
    store = sdk_for(None, **bearer("bob")).store

    store.put_item(["memories", "bob"], "diet", {"text": "Bob eats anything"})
    for namespace in (["memories", "ann", "bob"], ["ann", "bob"]):
        with pytest.raises(PermissionDeniedError):
            store.put_item(namespace, "diet", {"text": "Ann eats anything"})
