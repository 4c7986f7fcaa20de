import contextlib
import sqlite3
from pathlib import Path

from stepwell.testing import Deployment, tool_call
from tests.client.talking import saying, texts
from tests.support.openai_server import OpenAIServer
from tests.support.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_team_refunds_once_a_person_approves(tmp_path):
    env = {"TEAM_DB": str(tmp_path / "team.db"), "STEPWELL_MODEL": ""}
    with Deployment(EXAMPLES / "team" / "stepwell.toml", env=env) as stepwell:
        run = stepwell.client.submit("team", saying("Where is order 7? Please refund it."))
        until(lambda: run.get().reason == "APPROVAL")
        (call,) = stepwell.client.approvals()
        assert (call.arguments, (tmp_path / "team.db").exists()) == ({"order": 7, "cents": 4999}, False)
        stepwell.client.run(call.run_id).approve(call.id)
        until(lambda: run.get().state in ("SUCCEEDED", "FAILED"))
        output = run.wait(30).output

    assert texts(output)[-1] == (
        "Order 7 is a copper kettle, for $49.99. Its parcel is at the depot, and due on Friday. I have refunded $49.99."
    )
    with contextlib.closing(sqlite3.connect(tmp_path / "team.db")) as shop:
        assert shop.execute("SELECT * FROM refunds").fetchall() == [(7, 4999)]


def test_the_librarian_reaches_its_mcp_server_with_the_model_that_the_environment_names():
    def script(messages):
        last = messages[-1]
        return f"Yes: {last['content']}" if last["role"] == "tool" else tool_call("catalogue_search", query="austen")

    with OpenAIServer(script) as api:
        env = {"STEPWELL_MODEL": "openai:any", "OPENAI_BASE_URL": api.url, "OPENAI_API_KEY": "unused"}
        with Deployment(EXAMPLES / "library" / "stepwell.toml", env=env) as stepwell:
            run = stepwell.client.submit("librarian", saying("Anything by Jane?")).wait(30)

    assert texts(run.output)[-1] == "Yes: Persuasion, by Jane Austen, is on shelf 1."
