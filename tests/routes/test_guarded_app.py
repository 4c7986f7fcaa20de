"""A Starlette app below a prefix, whose routes need a credential that is checked before its middleware."""

import pytest

from stepwell.errors import Unauthenticated
from stepwell_scheduler.http_api import credentials, routes
from tests.routes.conftest import PROJECT, bearer
from tests.support.deployments import InProcessDeployment


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(PROJECT / "guarded.json", auth=True) as one:
        yield one


@pytest.fixture
def url(stepwell):
    return f"{stepwell.http}/agents/v1"


def test_a_route_gets_its_user(web, key_of):
    assert web.post("/me/top", content="hi", headers=bearer(key_of("ann"))).json() == [
        "ann",
        "hi",
        "/agents/v1/me/top",
        0,
    ]


@pytest.mark.parametrize("path", ["/me/top", "/threads"])
def test_middleware_sees_only_callers_that_are_known(web, key_of, path):
    refused, admitted = web.post(path), web.post(path, headers=bearer(key_of("ann")))

    assert (refused.status_code, refused.headers.get("x-user")) == (401, None)
    assert (admitted.status_code, admitted.headers["x-user"]) == (200, "ann")
    assert web.get("/info").headers["x-user"] == "nobody"


def test_the_check_sees_the_whole_request_and_leaves_its_body(web, key_of, monkeypatch):
    seen = []

    async def identify(api, request):
        seen.append((request.url.path, request.path_params, await request.json()))
        return await credentials.identify(api, request)

    monkeypatch.setattr(routes, "identify", identify)
    headers = bearer(key_of("ann"))

    web.post("/threads", json={"thread_id": "a/b"}, headers=headers)
    patched = web.patch("/threads/a%2Fb", json={"metadata": {"n": 1}}, headers=headers)
    own = web.post("/me/low", content="[1]", headers=headers)

    assert (patched.json()["metadata"]["n"], own.json()[1]) == (1, "[1]")
    assert seen[1:] == [
        ("/agents/v1/threads/a/b", {"thread_id": "a/b"}, {"metadata": {"n": 1}}),
        ("/agents/v1/me/low", {"shelf": "low"}, [1]),
    ]


@pytest.mark.parametrize("path", ["/me/top", "/threads"])
def test_a_refusal_may_bring_its_own_status_and_headers(web, monkeypatch, path):
    async def identify(api, request):
        error = Unauthenticated("pay first")
        error.http_status, error.http_headers = 402, {"www-authenticate": "Coins"}
        raise error

    monkeypatch.setattr(routes, "identify", identify)

    refused = web.post(path)

    assert (refused.status_code, refused.headers["www-authenticate"]) == (402, "Coins")
    assert refused.json()["detail"] == "pay first"


def test_only_probes_are_answered_outside_the_prefix(stepwell, web):
    def status(path):
        return web.get(stepwell.http + path, headers=bearer(stepwell.api_key)).status_code

    assert [status(path) for path in ("/", "/ok", "/metrics", "/agents/v1", "/agents/v1/ok")] == [200] * 5
    assert [status(path) for path in ("/info", "/agents/v1ok", "/agents")] == [404] * 3
    assert "http.mount_prefix" in web.post(f"{stepwell.http}/threads").json()["detail"]


def test_a_stream_is_rejoined_below_the_prefix(web, key_of):
    headers = bearer(key_of())

    streamed = web.post("/runs/stream", json={"assistant_id": "clerk", "input": {"do": "nothing"}}, headers=headers)

    assert '"saw":"done"' in streamed.text
    assert web.get(streamed.headers["location"], headers=headers).text == streamed.text


def test_a_disabled_part_is_neither_served_nor_described(web, key_of, sdk_for):
    refused, spec = web.post("/store/items/search", headers=bearer(key := key_of())), web.get("/openapi.json").json()

    assert (refused.status_code, refused.json()["detail"]) == (
        404,
        "http.disable_store has removed POST /store/items/search",
    )
    assert [path for path in spec["paths"] if path.startswith("/store")] == []
    assert (spec["servers"], spec["paths"]["/me/{shelf}"]["post"]["summary"]) == (
        [{"url": "/agents/v1"}],
        "Say who calls: a user, or nobody.",
    )
    # With webhooks on, this deployment would refuse the URL.
    assert sdk_for(key).runs.wait(None, "clerk", input={"do": "nothing"}, webhook="http://127.0.0.1:1")["saw"] == "done"
