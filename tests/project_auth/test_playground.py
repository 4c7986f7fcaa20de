"""The playground, for a user whose handlers confine it to its own assistants."""

import httpx

from stepwell_observer.console.cookies import CREDENTIAL
from tests.console.web_client import field, words


def test_a_user_runs_an_agent_that_it_may_not_read(stepwell, ann):
    with httpx.Client(base_url=stepwell.console, cookies={CREDENTIAL: ann.name}, timeout=60, trust_env=False) as web:
        page = web.get("/playground?agent=notes")
        form = {name: field(page, name) for name in ("token", "once", "agent")} | {"input": '{"topic": "wells"}'}
        sent = web.post("/playground", data=form)
        assert ann.grpc.run(next(ann.grpc.runs()).id).wait(60).state == "SUCCEEDED"

        assert "handlers hide it from you" in words(page)
        assert "wells" in words(web.get(sent.headers["location"]))
