"""The operations that each server has, a project's own routes, and the rest of a config's `http`."""

import contextlib
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from tests.parity import servers

NOT_SERVED = {
    *("GET /mcp/", "POST /mcp/", "DELETE /mcp/"),
    *("GET /threads/{}/stream", "POST /threads/{}/stream/events", "POST /threads/{}/commands"),
}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Both servers, on a project that has an app of its own."""

    @contextlib.contextmanager
    def serving(start, folder):
        shutil.copytree(Path(__file__).with_name("routes_project"), folder, dirs_exist_ok=True)
        with (
            start(folder, servers.NO_TELEMETRY) as url,
            # Only Stepwell's URL comes with the prefix.
            get_sync_client(url=url.removesuffix("/api") + "/api", api_key=None, timeout=60) as sdk,
        ):
            yield servers.Server(sdk, [])

    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        both = [serving(one, tmp_path_factory.mktemp("routes")) for one in (servers.stepwell, servers.langgraph_dev)]
        yield list(pool.map(stack.enter_context, both))


def test_stepwell_lacks_only_the_listed_operations(pair):
    """This reads the document that LangGraph's server ships, to which `langgraph dev` adds routes for its own tools."""

    def operations(spec):
        paths = spec["paths"]
        return {f"{method.upper()} {re.sub(r'{[^}]*}', '{}', path)}" for path in paths for method in paths[path]}

    (shipped,) = servers.LANGGRAPH.parents[1].glob("lib/*/site-packages/openapi.json")

    lacking = operations(json.loads(shipped.read_text())) - operations(pair[0].http.get("/openapi.json").json())

    assert lacking == NOT_SERVED, f"Stepwell also lacks {sorted(lacking - NOT_SERVED)}"


def test_the_same_routes_give_way_to_the_projects(same):
    asked = ["GET /", "GET /ok", "GET /info", "GET /docs", "GET /openapi.json", "GET /metrics"]
    asked += ["POST /threads/count", "GET /threads", "POST /threads"]

    def script(server):
        answers = {one: server.http.request(*one.split(), json={}) for one in asked}
        return {
            one: [it.status_code, it.text == '"the project\'s"', it.headers["x-label"]] for one, it in answers.items()
        }

    taken = [one for one, (_, is_own, _) in same(script).items() if is_own]

    assert taken == ["GET /", "GET /info", "POST /threads/count", "GET /threads"]


def test_a_route_has_its_lifespan_the_store_and_a_client(same):
    assert same(lambda server: server.http.get("/visit").json()) == {"greeting": "Welcome"}


def test_the_prefix_leaves_only_the_probes_at_the_root(same):
    def script(server):
        root = server.http.base_url
        return [server.http.get(root.join(path)).status_code for path in ("/", "/ok", "/metrics", "/info", "/visit")]

    assert same(script) == [200, 200, 200, 404, 404]


def test_the_same_headers_reach_a_graph(same):
    headers = {"x-plan": "gold", "x-private": "p", "x-api-key": "k", "x-tenant-id": "t", "user-agent": "u"}
    headers |= {"langsmith-trace": "t", "baggage": "langsmith-project=shop,langsmith-tags=a%2Cb"}

    seen = same(lambda server: server.sdk.runs.wait(None, "headers", input={"saw": None}, headers=headers))["saw"]

    assert seen["configurable"].keys() == {
        "x-plan",
        "x-request-id",
        *(f"langsmith-{it}" for it in ("trace", "project", "tags")),
    }


@pytest.mark.parametrize(("method", "status"), [("POST", 200), ("DELETE", 400)])
def test_a_preflight_gets_the_same_answer(same, method, status):
    def script(server):
        asked = {"origin": "https://app.example.com", "access-control-request-method": method}
        answer = server.http.options("/threads", headers=asked | {"access-control-request-headers": "x-plan"})
        # `langgraph dev` sends it unasked, for its hosted Studio.
        answer.headers.pop("access-control-allow-private-network", None)
        return [answer.status_code, {key: one for key, one in answer.headers.items() if key.startswith("access-")}]

    assert same(script)[0] == status
