"""A deployment that has turned the protocol off."""

from pathlib import Path

import httpx

from tests.front_ends.threads import Thread, say
from tests.support.deployments import InProcessDeployment

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"


def test_the_switch_removes_both_routes_and_leaves_those_of_runs():
    with (
        InProcessDeployment(CONFIG, env={"STEPWELL_HTTP__DISABLE_EVENT_STREAMING": "true"}) as stepwell,
        httpx.Client(base_url=stepwell.http, timeout=60) as http,
    ):
        thread, run = (
            Thread(http, http.post("/threads").json()["thread_id"]),
            {"assistant_id": "chat", "input": say("hi")},
        )

        refused = [
            thread.send("run.start", **run),
            http.post(f"/threads/{thread.id}/stream/events", json={"channels": ["values"]}),
        ]

        assert [(one.status_code, one.json()["code"]) for one in refused] == [(404, "DISABLED")] * 2
        assert len(http.post(f"/threads/{thread.id}/runs/wait", json=run).json()["messages"]) == 2
