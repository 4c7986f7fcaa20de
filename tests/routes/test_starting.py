"""An app as its scheduler starts and stops, and the example of the guide."""

import signal

import httpx
import pytest

from stepwell._concurrency.tasks import Tasks
from stepwell._config import Settings
from stepwell.errors import ConfigError
from stepwell.testing import Deployment
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.http_api.project_app import ProjectApp
from tests.docs.pages import snippet
from tests.routes.conftest import PROJECT
from tests.support.deployments import ForkedDeployment
from tests.support.isolation import project_imports_undone

FAILING = """
import contextlib
from starlette.applications import Starlette

@contextlib.asynccontextmanager
async def lifespan(app):
    raise OSError("no database")
    yield

app = Starlette(lifespan=lifespan)
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "failing_app.py").write_text(FAILING)
    with project_imports_undone():
        yield lambda name: ProjectApp.load(Settings(root=tmp_path, http={"app": name}))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("./failing_app.py:lifespan", "http.app: .* is a function; name a Starlette or FastAPI application"),
        ("./failing_app.py:api", "http.app: .* has no 'api'"),
        ("./app.ts:app", "http.app: there is no file"),
    ],
)
def test_what_is_no_app_stops_the_start(load, name, message):
    with pytest.raises(ConfigError, match=message):
        load(name)


async def test_a_lifespan_that_fails_stops_the_start(load):
    bridge = Bridge(1, tasks := Tasks())
    try:
        with pytest.raises(ConfigError, match="its lifespan failed with OSError: no database"):
            await load("./failing_app.py:app").lifespan(bridge).__aenter__()
    finally:
        await tasks.close()
        bridge.close()


@pytest.mark.slow
def test_middleware_does_not_hide_that_a_stopping_scheduler_has_cut_a_stream(tmp_path):
    asked = {"assistant_id": "clerk", "input": {"do": f"wait {tmp_path / 'never'}"}}
    with (
        ForkedDeployment(PROJECT / "guarded.json", env={"STEPWELL_SCHEDULER__GRACE": "1s"}) as stepwell,
        httpx.stream(
            "POST", f"{stepwell.http}/agents/v1/runs/stream", json=asked, trust_env=False, timeout=30
        ) as stream,
    ):
        stepwell.kill("scheduler", signal=signal.SIGTERM)

        with pytest.raises(httpx.RemoteProtocolError, match="without sending complete message body"):
            stream.read()


@pytest.mark.slow
def test_the_guides_app_is_served_by_stepwell_dev_to_a_local_front_end(tmp_path):
    (tmp_path / "webapp.py").write_text(snippet("docs/guides/routes.md", "FastAPI(").local())
    (tmp_path / "langgraph.json").write_text(snippet("docs/guides/routes.md", '"graphs"').local())
    (tmp_path / "agent.py").write_text((PROJECT / "routes_graph.py").read_text())
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("The front end")

    with Deployment(tmp_path / "langgraph.json") as dev, httpx.Client(base_url=dev.http, trust_env=False) as web:
        thread = web.post("/threads", json={"metadata": {"title": "Kettles"}}).json()["thread_id"]
        local, other = (
            web.get("/titles", headers={"origin": one}) for one in ("http://localhost:5173", "http://a.test")
        )

        assert local.json() == {thread: "Kettles"}
        assert (local.headers["access-control-allow-origin"], other.status_code) == ("http://localhost:5173", 403)
        assert web.get("/app/").text == "The front end"
