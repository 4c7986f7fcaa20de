"""What people are told when history has expired, or its database is down."""

from pathlib import Path

import pytest

from stepwell._cli import execute
from stepwell.errors import NotReplayable
from tests.console.web_client import Tenant, words
from tests.support.postgresql import PostgreSql
from tests.support.probing import deploy, say
from tests.support.waiting import until

CONFIG = Path(__file__).parent / "agents/stepwell.toml"


def test_an_expired_trace_is_not_taken_for_an_outage(tmp_path, monkeypatch, capsys):
    env = {"STEPWELL_RETENTION__TRACES": "1s"}
    with deploy(tmp_path, CONFIG, env, auth=True) as deployment, Tenant(deployment) as tenant:
        run = tenant.client.run(tenant.chat().run("desk", say("Hello.")).id)
        until(lambda: run.trace().expired_steps)
        page = words(tenant.web.get(f"/runs/{run.id}"))
        monkeypatch.setenv("STEPWELL_ADDRESS", deployment.address)
        monkeypatch.setenv("STEPWELL_API_KEY", tenant.key)

        assert "older than retention.traces have been deleted" in page
        assert "the observer is behind" not in page
        for command in ("trace", "replay"):
            assert execute([command, run.id]) == 0
            assert "older than retention.traces" in "".join(capsys.readouterr())
        with pytest.raises(NotReplayable, match=r"has passed retention\.traces"):
            run.recording()


def test_pages_name_the_database_while_it_is_down_and_come_back_with_it(tmp_path):
    with (
        PostgreSql() as server,
        deploy(tmp_path, CONFIG, auth=True, database_url=server.url) as deployment,
        Tenant(deployment) as tenant,
    ):
        paths = f"/runs/{tenant.chat().run('desk', say('Hello.')).id}", "/usage"
        server.kill()
        for page in map(tenant.web.get, paths):
            assert f"use the database at postgresql://127.0.0.1:{server.port}" in words(page, 503)
            assert "data-refresh" in page.text

        server.start()
        until(lambda: all(tenant.web.get(path).status_code == 200 for path in paths))
