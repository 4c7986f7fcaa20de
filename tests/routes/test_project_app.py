"""A FastAPI app whose routes are open, on a deployment whose API needs a credential."""

import base64
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from stepwell import Client
from stepwell._wire.user_json import MAX_BYTES
from stepwell_scheduler.http_api.route_table import ROUTES
from tests.http.receiver import receiving
from tests.routes.conftest import PROJECT, bearer
from tests.support.checks import nonempty
from tests.support.deployments import InProcessDeployment
from tests.support.waiting import until

TOKEN = "a-token-of-the-user"


@pytest.fixture(scope="module")
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def stepwell(tmp_path_factory, receiver):
    farewell = tmp_path_factory.mktemp("shop") / "farewell"
    env = {
        "SHOP_FAREWELL": str(farewell),
        "LG_WEBHOOK_TOKEN": "seven",
        "STEPWELL_WEBHOOKS__SECRET": "whsec_" + base64.b64encode(os.urandom(32)).decode(),
        "STEPWELL_WEBHOOKS__ALLOWED_HOSTS": json.dumps([receiver.url]),
    }
    with InProcessDeployment(PROJECT / "langgraph.json", auth=True, env=env) as one:
        yield one
        assert not farewell.exists()
    assert farewell.exists()


def saw(sdk, do):
    return sdk.runs.wait(None, "clerk", input={"do": do})["saw"]


def test_routes_static_files_and_exception_handlers_need_no_credential(web):
    ordered, sold_out, malformed = (web.post("/orders", json={"item": item}) for item in ("cup", "kettle", None))

    assert ordered.json() == "Welcome, one cup"
    assert (sold_out.status_code, sold_out.json(), malformed.status_code) == (410, {"sold_out": "kettle"}, 422)
    assert web.get("/site", follow_redirects=True).text == "<h1>The shop</h1>\n"
    assert [web.get(path).status_code for path in ("/orders", "/nowhere")] == [405, 404]
    assert web.post("/threads").status_code == 401


def test_a_route_takes_the_place_of_any_but_the_reserved_ones(web):
    assert web.get("/info").json() == web.post("/assistants/count").json() == "the shop's"
    assert web.get("/ok").json() == web.get("/").json() == {"ok": True}
    assert web.get("/threads/a/nothing").json()["code"] == "UNSUPPORTED"


def test_middleware_wraps_the_api_and_comes_before_its_check(web, key_of, sdk_for):
    thread = sdk_for(key := key_of()).threads.create(thread_id="a/b")["thread_id"]

    refused, found = web.get("/threads/a%2Fb"), web.get("/threads/a%2Fb", params={"token": key})
    other = sdk_for(key).threads.create()["thread_id"]

    assert (refused.status_code, refused.headers["x-label"]) == (401, "shop")
    assert (found.json()["thread_id"], found.headers["x-label"]) == (thread, "shop")
    assert web.get(f"/chats/{other}", headers=bearer(key)).json()["thread_id"] == other


def test_a_graph_shares_the_lifespans_loop_and_reaches_the_routes(key_of, sdk_for):
    ann, bob = sdk_for(key_of("ann")), sdk_for(key_of("bob"))
    own, _ = (one.threads.create()["thread_id"] for one in (ann, bob))

    assert saw(ann, "pool") is True
    assert saw(ann, "get /mine") == [own]


def test_a_body_streams_both_ways_at_once(url):
    with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30) as wire, wire.makefile("rb") as lines:
        wire.sendall(b"POST /echo HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n")
        for word in (b"one", b"two"):
            wire.sendall(b"3\r\n" + word + b"\r\n")

            assert word.upper() + b"\r\n" in lines


def test_the_limit_on_a_body_is_the_apis_alone(web, key_of):
    def body():
        return (b" " * 2**20 for _ in range(MAX_BYTES // 2**20 + 1))

    assert web.post("/size", content=body()).json() == MAX_BYTES + 2**20
    assert web.post("/threads", content=body(), headers=bearer(key_of())).status_code == 413


def test_a_hang_up_reaches_a_route_and_a_run(web, key_of, sdk_for, tmp_path):
    sdk = sdk_for(key_of())
    thread, waiting = sdk.threads.create()["thread_id"], {"do": f"wait {tmp_path / 'never'}"}

    with web.stream("GET", "/endless/left") as response:
        assert next(response.iter_text()) == "first"
    stream = sdk.runs.stream(thread, "clerk", input=waiting, on_disconnect="cancel")
    run = next(stream).data["run_id"]
    stream.close()

    assert until(lambda: web.get("/seen/left").json()) == "closed"
    until(lambda: sdk.runs.get(thread, run)["status"] == "interrupted")


def test_a_websocket_works_from_the_pages_that_are_admitted(url, key_of):
    address = url.replace("http", "ws") + "/socket"

    with connect(address, origin="https://app.example.com", additional_headers=bearer(key_of()), proxy=None) as wire:
        wire.send("hello")

        assert json.loads(wire.recv(30)) == ["hello", 0]
    with pytest.raises(InvalidStatus, match="403"):
        connect(address, origin="https://evil.test", proxy=None)


def test_a_route_that_blocks_holds_up_no_other_loop(stepwell, web):
    shop = sys.modules["shop_app"]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(web.post, "/block")
        assert shop.blocked.wait(30)
        run = stepwell.client.submit("clerk", {"do": "pool"})
        assert run.get().state in ("QUEUED", "RUNNING")
        shop.unblocked.set()

        assert answer.result().json() is True
    assert run.wait(30).state == "SUCCEEDED"


def test_a_route_that_exits_fails_only_its_request(web):
    assert [web.get(path).status_code for path in ("/exit", "/ok")] == [500, 200]


def test_a_routes_client_has_the_rights_of_its_caller(web, key_of, sdk_for):
    ann, bob, backend = key_of("ann"), key_of("bob"), key_of()
    anns, bobs = (sdk_for(key).threads.create()["thread_id"] for key in (ann, bob))

    def listed(key):
        return set(web.get("/mine", headers=bearer(key)).json())

    assert [listed(key) for key in (ann, bob, backend)] == [{anns}, {bobs}, {anns, bobs}]
    assert [web.get("/drawing", headers=bearer(key)).status_code for key in (ann, backend)] == [403, 200]
    assert [web.get("/mine", headers=headers).status_code for headers in ({}, bearer("wrong"))] == [401, 401]


def test_a_route_brings_a_credential_of_its_own_only_on_purpose(web, key_of):
    def status(header):
        return web.get(
            "/with-own-key", params={"key": f"Bearer {key}" if header == "authorization" else key, "header": header}
        ).status_code

    key = key_of()

    assert [status("authorization"), status("x-api-key")] == [200, 401]


def test_the_callers_rights_last_through_background_tasks_and_no_longer(web, key_of):
    for name in ("background", "stray", "stray"):
        web.post(f"/later/{name}", headers=bearer(key_of()))

    assert until(lambda: web.get("/seen/background").json()) == ["counted", 0]
    assert until(lambda: web.get("/seen/stray").json()) == ["refused", 401]


def test_a_route_gets_the_store_of_its_callers_tenant(stepwell, web, key_of, sdk_for):
    key = key_of()

    assert [web.put("/notes/n", headers=headers).status_code for headers in (bearer(key), {})] == [200, 401]
    assert sdk_for(key).store.get_item(["notes"], "n")["value"] == {"from": "a route"}
    assert sdk_for(stepwell.api_key).store.get_item(["notes"], "n") is None


def test_a_graph_gets_the_chosen_headers_and_never_stepwells_credential(key_of, sdk_for):
    headers = {"x-plan": "gold", "x-private": "p", "cookie": "a=b", "model": "large", "langgraph_x-y": "z"}
    sdk = sdk_for(key := key_of("ann"), **headers, **bearer(key))

    names = set(saw(sdk, "names"))

    assert saw(sdk, "read x-plan") == "gold"
    assert names & {*headers, "authorization", "x-api-key"} == {"x-plan"}


def test_a_backend_passes_on_its_langsmith_trace(key_of, sdk_for):
    headers = {"langsmith-trace": "t", "baggage": "langsmith-tags=a%2Cb, langsmith-metadata=%5B"}
    backend, ann = (sdk_for(key_of(user), **headers) for user in (None, "ann"))

    assert [saw(one, "read langsmith-tags") for one in (backend, ann)] == [["a", "b"], None]
    assert saw(backend, "read langsmith-metadata") is None


@pytest.mark.parametrize(("resumer", "token"), [("ann", "a-fresher-token"), (None, TOKEN)])
def test_a_header_stays_with_its_users_run(stepwell, key_of, sdk_for, resumer, token):
    ann, other = (
        sdk_for(key_of("ann"), **{"x-ticket": TOKEN}),
        sdk_for(key_of(resumer), **{"x-ticket": "a-fresher-token"}),
    )
    backend = sdk_for(admin := key_of(role="admin"))
    thread = ann.threads.create()["thread_id"]

    shown = list(ann.runs.stream(thread, "clerk", input={"do": "reverse x-ticket"}, stream_mode="messages-tuple"))
    run = backend.runs.list(thread)[0]["run_id"]
    assert other.runs.wait(thread, "clerk", command={"resume": True})["saw"] == token[::-1]

    with Client(stepwell.address, admin) as client:
        shown += [client.run(run).trace(), client.run(run).recording(), client.session(thread).export()]
    shown += [backend.threads.get(thread), backend.threads.get_history(thread), backend.runs.list(thread)]
    shown += backend.runs.join_stream(thread, run)
    assert "Hello" in str(shown)
    assert [one for one in shown if "-token" in str(one)] == []


def test_the_log_has_the_chosen_headers_and_no_credential(stepwell, web, key_of):
    web.get("/logged?q=1", headers={"x-request-id": "r7", "x-other": "o", "cookie": "a=b", **bearer(key_of())})

    (line,) = (line for line in stepwell.log().splitlines() if "/logged" in line)

    assert "headers={'x-request-id': 'r7'}" in line
    assert "status=404" in line


def test_a_webhook_has_the_configs_headers(key_of, sdk_for, receiver):
    sdk_for(key_of()).runs.wait(None, "clerk", input={"do": "pool"}, webhook=receiver.url)

    assert until(lambda: receiver.deliveries)[0].headers["x-shop"] == "token seven"


def test_the_openapi_document_has_every_route_and_its_options(web):
    spec = (response := web.get("/openapi.json")).json()
    paths, schemas = spec["paths"], spec["components"]["schemas"]

    def resolved(operation):
        return schemas[operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]]

    ours = [operation for item in paths.values() for operation in item.values() if operation["tags"] != ["Project"]]
    # The project has taken the place of one route and one page, of the six.
    assert len({operation["operationId"] for operation in ours}) == len(ROUTES) + 6 - 2
    assert "assistant_id" in resolved(paths["/threads/{thread_id}/runs"]["post"])["required"]
    assert {"thread_id", "limit"} <= {one["name"] for one in paths["/threads/{thread_id}/runs"]["get"]["parameters"]}
    assert (resolved(paths["/orders"]["post"])["required"], paths["/orders"]["post"]["security"]) == (["item"], [])
    assert spec["security"] == [{"bearer": []}, {"apiKey": []}]
    assert {part.partition('"')[0] for part in nonempty(response.text.split("#/components/schemas/")[1:])} <= set(
        schemas
    )


def test_the_docs_show_them_and_load_nothing(web):
    page = web.get("/docs")

    assert "<code>/threads/{thread_id}/runs/stream</code>" in page.text
    assert "Order &lt;b&gt;one&lt;/b&gt; item" in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert [word for word in ("<script", "<link", "src=", 'href="http') if word in page.text] == []


def test_the_metrics_are_an_operators(stepwell, web, key_of):
    statuses = [web.get("/metrics", headers=one).status_code for one in ({}, bearer(key_of(role="admin")))]

    assert statuses == [401, 403]
    assert "# TYPE stepwell_" in web.get("/metrics", headers=bearer(stepwell.api_key)).text
