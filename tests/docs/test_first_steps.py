"""The pages that start a project of their own, followed from top to bottom."""

import contextlib
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess

import httpx
import pytest

from tests.client.talking import saying, texts
from tests.docs.pages import ROOT, snippet
from tests.monitoring.prometheus import program
from tests.support.redis import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.slow

# A component whose body is the snippet.
CHAT = """
import { useStream } from "@langchain/langgraph-sdk/react";
import React from "react";
import renderer from "react-test-renderer";

let asked;
function Chat() {
  SNIPPET
  React.useEffect(() => {
    asked ??= stream.submit({ messages: [{ type: "human", content: "Where is order 7?" }] });
  });
  if (stream.error) throw stream.error;
  console.log(stream.messages.at(-1)?.content);
  return null;
}
renderer.create(React.createElement(Chat));
"""


def rows(database, query):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


def test_the_readme_runs_a_new_project(terminal, capsys):
    *_, answered = terminal.run(snippet("README.md", "stepwell init").local({"pip install /path/to/stepwell": ""}))
    with terminal.inside():
        snippet("README.md", "import Client").execute()
    snippet("docs/guides/testing.md", "def test_").execute()["test_it_says_where_an_order_is"](terminal.deployment)

    assert answered.out.strip() == capsys.readouterr().out == "Order 7 has shipped, and arrives on Friday."


def test_a_langgraph_project_moves_across(terminal):
    folder = terminal.folder
    shutil.copy(ROOT / "examples/support/support.py", folder / "agent.py")
    (folder / "langgraph.json").write_text('{"dependencies": ["."], "graphs": {"agent": "./agent.py:graph"}}')

    checked, _ = terminal.run(snippet("docs/start/migrating.md", "stepwell check").local())
    url = {"http://127.0.0.1:8123": terminal.deployment.http}
    with terminal.inside():
        graph = snippet("docs/start/migrating.md", "RemoteGraph(").execute(url)["graph"]

    assert "look_up_order" in checked.out
    assert "is shipped" in texts(graph.invoke(saying("Where is order 7?")))[-1]

    subprocess.run([ROOT / "scripts/install.sh", "langgraph_sdk"], check=True)
    (folder / "node_modules").symlink_to(ROOT / ".tools/langgraph-sdk/node_modules")
    (folder / "chat.mjs").write_text(
        CHAT.replace("SNIPPET", snippet("docs/start/migrating.md", "useStream(").local(url))
    )
    path = {"PATH": f"{os.environ['PATH']}:{ROOT / '.tools/node/bin'}"}
    shown = subprocess.check_output(["node", "chat.mjs"], cwd=folder, env=path, text=True, timeout=60)

    assert shown.endswith("Order 7 (copper kettle) is shipped, and due on Friday.\n")


@pytest.mark.slow
def test_the_library_example_reaches_its_mcp_server(checkout):
    _, answered = checkout.run(snippet("examples/library/README.md", "stepwell dev").local())

    assert answered.out.strip() == "Persuasion, by Jane Austen, is on shelf 1."


@pytest.mark.slow
def test_the_team_example_refunds_once_a_person_approves(checkout):
    def waiting():
        (call,) = checkout.deployment.client.approvals()
        assert not (checkout.folder / "team.db").exists()
        return call

    script = snippet("examples/team/README.md", "stepwell dev").local()
    endings = checkout.run(script, statuses=(0, 3), RUN=lambda: waiting().run_id, CALL=lambda: waiting().id)
    client = checkout.deployment.client
    run = client.run(next(client.runs(agent="team")).id)
    until(lambda: run.get().state in ("SUCCEEDED", "FAILED"))

    assert [ending.status for ending in endings] == [0, 0, 3, 0, 0]
    assert "Its parcel is at the depot" in endings[1].out
    assert texts(run.wait(30).output)[-1] == (
        "Order 5 is a desk lamp, for $24.00. Its parcel is delivered on Monday. I have refunded $24.00."
    )
    assert rows(checkout.folder / "team.db", "SELECT * FROM refunds") == [(5, 2400)]


def test_the_consoles_guide_starts_as_the_team_example_does():
    assert snippet("examples/team/README.md", "stepwell dev").startswith(
        snippet("docs/guides/console.md", "stepwell dev")
    )


def scrape_every_service(checkout):
    program("prometheus")
    address = f"127.0.0.1:{free_port()}"
    # The shipped config first scrapes within 15 s.
    deploy = shutil.copytree(ROOT / "deploy/prometheus", checkout.folder / "deploy/prometheus").parent
    (config := deploy / "prometheus/prometheus.yml").write_text(config.read_text().replace("15s", "1s"))
    block = snippet("docs/guides/monitoring.md", "prometheus --config")
    script = block.local({"PATH/TO/deploy": shlex.quote(str(deploy)), "127.0.0.1:9090": address})

    def scraped():
        assert shell.poll() is None
        with contextlib.suppress(httpx.HTTPError):
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": "up == 1"}, trust_env=False)
            return {one["metric"]["service"] for one in reply.raise_for_status().json()["data"]["result"]}

    with subprocess.Popen(["bash", "-ec", script], cwd=checkout.folder, env=checkout.env, process_group=0) as shell:
        try:
            until(lambda: scraped() == {"scheduler", "state", "toolgateway", "observer"}, 60)
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.slow
def test_the_support_example_looks_up_and_refunds_and_prometheus_finds_its_services(checkout):
    _, found, refunded = checkout.run(snippet("examples/support/README.md", "stepwell dev").local())

    assert "Order 7 (copper kettle) is shipped" in found.out
    assert "I have refunded $49.99" in refunded.out
    assert rows(checkout.folder / "support.db", "SELECT order_id, cents FROM refunds") == [(7, 4999)]
    scrape_every_service(checkout)
