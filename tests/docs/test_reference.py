"""The snippets of the reference pages, on one deployment that is itself made of snippets."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client
from standardwebhooks import WebhookVerificationError

from stepwell import Client
from stepwell._serving.telemetry import exporting_provider
from stepwell.errors import Unauthenticated
from stepwell.testing import tool_call
from tests.client.talking import saying, texts
from tests.docs.pages import ROOT, snippet
from tests.docs.terminal import Terminal
from tests.hosted.web import Site
from tests.http.receiver import receiving
from tests.support import otlp
from tests.support.provider import LocalProvider
from tests.support.waiting import until

SHIPPED = "Order 7 (copper kettle) is shipped, and due on Friday."
MODULES = {
    "billing.py": snippet("docs/guides/agents.md", "create_pipeline("),
    "clerk.py": snippet("docs/guides/hosted-tools.md", "create_agent("),
    "greeting.py": snippet("docs/guides/graphs.md", "def greet"),
    "research.py": snippet("docs/guides/child-runs.md", "arun_agent("),
    "rivals.py": snippet("docs/guides/guardrails.md", "def mentions_a_rival"),
    "shop_tools.py": snippet("docs/guides/hosted-tools.md", "def refund"),
}


def gpt(messages):
    """It asks for a refund of each order that the user lists, and has no plan for any other request."""
    last = messages[-1]
    if last["role"] == "tool":
        return "Done."
    if last["content"].startswith("Refund "):
        return [tool_call("refund", order=int(order), amount=90) for order in last["content"].split()[1:]]
    return "I have no idea."


@pytest.fixture(scope="module")
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def shop(tmp_path_factory, receiver):
    """The terminal of an operator, who has turned authentication on."""
    folder = shutil.copytree(Path(__file__).with_name("project"), tmp_path_factory.mktemp("docs") / "shop")
    shutil.copy(ROOT / "examples/support/support.py", folder)
    for name, block in MODULES.items():
        (folder / name).write_text(block.local())
    with (folder / "stepwell.toml").open("a") as config:
        config.write(snippet("docs/guides/hosted-tools.md", "shop_tools.py:refund").local())
        config.write(snippet("docs/guides/budgets.md", "[budgets.run]").local({"my-finetune": "scripted"}))
        hooks = {"https://ops.example.com": receiver.url, "http://app:8000": receiver.url}
        config.write(snippet("docs/guides/webhooks.md", "[webhooks]").local(hooks) + "retries = 0\n")
    with LocalProvider(gpt) as api, Terminal(folder, **api.env) as terminal:
        terminal.run(snippet("docs/guides/webhooks.md", "export ").local())
        terminal.run(snippet("docs/guides/access.md", "stepwell dev").local())
        yield terminal


@pytest.fixture
def client(shop):
    """Python snippets run as if the terminal had started them."""
    with shop.inside():
        yield shop.deployment.client


def asking_to_refund(client, orders, **options):
    run = client.submit("clerk", saying(f"Refund {orders}"), **options)
    assert run.wait(60).reason == "APPROVAL"
    return run


def ended(run):
    until(lambda: run.get().state in ("SUCCEEDED", "FAILED"))
    return run.wait(60)


def test_keys_are_made_listed_and_revoked(shop, client):
    def anns():
        return next(key for key in client.api_keys() if key.user == "ann")

    made, listed, _ = shop.run(snippet("docs/guides/access.md", "keys revoke").local(), KEY=lambda: anns().id)

    assert shop.env["STEPWELL_API_KEY"] != shop.env["STEPWELL_AUTH__SECRET"]
    assert "acme" in listed.out and "admin" in listed.out
    with Client(api_key=made.out) as revoked, pytest.raises(Unauthenticated):
        revoked.tools()


def test_a_run_of_an_assistant_records_its_version(client, capsys):
    brief = snippet("docs/guides/assistants.md", "create_assistant").execute()["brief"]

    assert (capsys.readouterr().out, client.assistant(brief.id).context) == ("support 2\n", {"style": "one line"})


def test_both_clients_and_the_langgraph_sdk_get_the_answer(shop, client, capsys, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_API_KEY", shop.env["STEPWELL_API_KEY"])

    snippet("docs/guides/client.md", "with Client()").execute()
    snippet("docs/guides/client.md", "with AsyncClient()").execute()
    snippet("docs/reference/http.md", "get_sync_client").execute({"http://127.0.0.1:8123": shop.deployment.http})

    printed = capsys.readouterr().out
    assert printed.count(SHIPPED) == 3
    assert "SUCCEEDED" in printed


def test_a_run_takes_text_a_file_or_a_secret(shop, client):
    (shop.folder / "question.json").write_text(json.dumps(saying("Where is order 7?")))

    streamed, detached = shop.run(snippet("docs/reference/cli.md", "@question.json").local())
    (with_secret,) = shop.run(snippet("docs/guides/tools.md", "--secret").local())

    assert streamed.out.strip() == with_secret.out.strip() == SHIPPED
    assert texts(client.run(detached.out.strip()).wait(60).output)[-1] == SHIPPED


def test_the_last_line_of_each_deployment_guide_runs_the_agent(shop):
    for block in snippet("docs/guides/deploy.md", "port-forward"), snippet("docs/guides/deploy.md", "compose.yaml up"):
        (answered,) = shop.run(block.splitlines()[-1])

        assert answered.out.strip() == SHIPPED


def test_a_deployment_is_benchmarked(shop):
    # A tenth of the runs, for time.
    (report,) = shop.run(snippet("docs/reference/performance.md", "stepwell bench").local({"--runs 200": "--runs 20"}))

    assert report.out.startswith("20 of 20 runs succeeded")


def test_a_fact_is_pinned_and_a_turn_is_marked(client):
    snippet("docs/guides/memory.md", "key_turn").execute(client=client)

    *_, marked, _ = client.run(next(client.runs(session="s1")).id).wait(60).output["messages"]

    assert marked["additional_kwargs"] == {"key_turn": True}
    assert client.session("s1").get().attributes["order"].pinned


def test_budgets_are_changed_and_usage_is_reported(shop, client):
    client.submit("support", saying("Where is order 7?"), session="s1", user="ann").wait(60)
    until(lambda: list(client.usage(["run"], user="ann", session="s1")))

    _, shown, raised, cleared, _ = shop.run(snippet("docs/guides/budgets.md", "stepwell budgets").local())
    by_agent, by_day, by_run = shop.run(snippet("docs/guides/budgets.md", "stepwell usage").local())

    assert "s1" in shown.out
    assert ("month" in raised.out, "month" in cleared.out) == (True, False)
    assert "support" in by_agent.out
    assert "ann" in [row["user"] for row in csv.DictReader(by_day.out.splitlines())]
    assert json.loads(by_run.out)


def test_a_node_gathers_its_childrens_answers(client):
    run = client.submit("research", {"topics": ["Where is order 7?", "Where is order 6?"]}).wait(60)

    assert run.output["notes"] == [SHIPPED, "Order 6 (wool blanket) is being packed."]


def test_a_function_guards_the_input(client):
    assert client.submit("guarded", saying("Is ACME cheaper?")).wait(60).reason == "GUARDRAIL"
    assert client.submit("guarded", saying("Where is order 7?")).wait(60).state == "SUCCEEDED"


def test_a_pipeline_that_gives_up_opens_a_ticket(shop, client):
    assert client.submit("billing", saying("What do I owe?")).wait(60).output["degraded"]

    until(lambda: "needs a person: [" in shop.deployment.log())


def test_hosted_calls_are_approved_with_an_edit_and_rejected(shop, client):
    run = asking_to_refund(client, "7 8")

    def next_call():
        return until(lambda: [call.id for call in run.calls() if call.state == "AWAITING_APPROVAL"])[0]

    listed, *_ = shop.run(snippet("docs/guides/tools.md", "approvals list").local(), RUN=run.id, CALL=next_call)
    results = " ".join(texts(ended(run).output))

    assert run.id in listed.out
    assert '"refunded":5.0' in results and "Too old." in results


def test_the_client_approves_the_calls_that_wait(client, capsys):
    run = asking_to_refund(client, "7")

    snippet("docs/guides/client.md", "client.approvals()").execute(client=client)

    assert ended(run).state == "SUCCEEDED"
    assert "approving refund {" in capsys.readouterr().out


def test_a_node_reads_its_user_and_sets_an_attribute(client):
    run = client.submit("greeter", saying("Hello."), user="ann").wait(60)

    assert texts(run.output)[-1] == "Hello, ann."
    assert client.session(run.session).get().attributes["greeted"].value is True


def test_approvals_are_decided_over_http(shop, client):
    with get_sync_client(url=shop.deployment.http, api_key=shop.env["STEPWELL_API_KEY"]) as sdk:
        thread = sdk.threads.create()["thread_id"]
        (asked,) = sdk.runs.wait(thread, "clerk", input=saying("Refund 7 7 7"))["__interrupt__"]
        answer = json.loads(snippet("docs/reference/http.md", '"decisions"'))
        results = " ".join(texts(sdk.runs.wait(thread, "clerk", command={"resume": {asked["id"]: answer}})))

    assert '"refunded":90.0' in results and "Too much" in results and '"refunded":5.0' in results


def test_a_tool_is_registered_called_and_removed(shop, client):
    with Site() as site:
        block = snippet("docs/guides/hosted-tools.md", "tools register")
        _, called, _ = shop.run(block.local({"https://shop.example.com": site.url}))

    assert (called.out.strip(), [request.target for request in site.requests]) == ("ok", ["/stock/kettle"])
    assert "stock" not in [tool.name for tool in client.tools()]


def test_a_webhook_has_the_body_shown_is_signed_and_is_sent_again(shop, client, receiver):
    receiver.answers["/down"] = 503, {}
    run = asking_to_refund(client, "7", user="ann", webhook=f"{receiver.url}/down")
    (failed,) = until(lambda: [one for one in client.webhooks() if one.url.endswith("/down")])
    del receiver.answers["/down"]

    listed, _ = shop.run(snippet("docs/guides/webhooks.md", "webhooks retry").local(), WEBHOOK=failed.id)
    (delivery,) = until(lambda: receiver.about(run.id, "/down")[1:])
    check = snippet("docs/guides/webhooks.md", ".verify(")
    given = {"secret": shop.env["STEPWELL_WEBHOOKS__SECRET"], "headers": delivery.headers}
    event, shown = (
        check.execute(body=delivery.body, **given)["event"],
        json.loads(snippet("docs/guides/webhooks.md", '"data"')),
    )

    assert failed.id in listed.out
    assert (event.keys(), event["data"].keys()) == (shown.keys(), shown["data"].keys())
    assert [event[key] for key in ("type", "status", "error")] == [shown[key] for key in ("type", "status", "error")]
    assert {key for key, value in shown["data"].items() if event["data"][key] != value} == {
        *("run_id", "session_id", "agent")
    }
    with pytest.raises(WebhookVerificationError):
        check.execute(body=delivery.body + b" ", **given)


def test_crons_are_made_listed_and_disabled(shop, client):
    cron = snippet("docs/guides/crons.md", "create_cron(").execute()["cron"]

    made, listed, _ = shop.run(snippet("docs/guides/crons.md", "stepwell crons").local(), CRON=cron.id)

    assert (cron.next_time.minute, client.cron(cron.id).enabled) == (30, False)
    assert made.out.strip() in listed.out and cron.id in listed.out
    client.delete_cron(made.out.strip())


def test_a_run_is_found_read_and_replayed(shop, client):
    run = client.submit("support", saying("Where is order 7?"), user="ann")
    run.wait(60)
    until(lambda: len(run.trace().steps) == 3)

    found, told, traced, replayed = shop.run(snippet("docs/guides/traces.md", "stepwell runs").local(), RUN=run.id)

    assert run.id in found.out
    assert SHIPPED in told.out and "You are a shop's support agent" in traced.out
    assert replayed.out == "No divergence in 3 calls.\n"


def test_an_incident_shows_its_divergence_and_becomes_a_test(shop, client, tmp_path):
    run = client.submit("refunder", saying("Refund order 7."))
    run.wait(60)
    run.approve(run.calls()[-1].id)
    assert ended(run).error.type == "KeyError"
    until(lambda: not run.trace().missing_steps)
    (tmp_path / "tests").mkdir()
    shop.run(f"stepwell replay {run.id} --save {tmp_path}/tests/order-7.recording")
    regression = snippet("docs/guides/trying-changes.md", "import replay").execute()[
        "test_the_refund_of_order_7_no_longer_crashes"
    ]

    def edit(module, old, new):
        """Each version has a name of its own, since this process keeps what it has imported."""
        (tmp_path / module).write_text((shop.folder / "refunder.py").read_text().replace(old, new))
        (tmp_path / "stepwell.toml").write_text(f'agents.refunder.graph = "{module}:graph"')

    with Terminal(tmp_path) as today, today.inside():
        edit("refunder_tenth.py", '"amount": amount', '"amount": amount // 10')
        (diverged,) = today.run("stepwell replay tests/order-7.recording --against-current", statuses=(1,))
        assert diverged.out == snippet("docs/guides/trying-changes.md", "Diverged after")

        edit("refunder_unfixed.py", "", "")
        with pytest.raises(AssertionError):
            regression()
        edit("refunder_fixed.py", "'paid'", "'refunded'")
        regression()


def export_a_span(terminal):
    with terminal.inside():
        provider = exporting_provider("stepwell-observer")
        provider.get_tracer("docs").start_span("chat").end()
        provider.shutdown()


def test_the_variables_of_opentelemetry_reach_each_kind_of_receiver(terminal):
    terminal.env["LANGFUSE_AUTH"] = "cGs6c2s="
    with otlp.Receiver() as collector:
        terminal.run(snippet("docs/guides/traces.md", ":4317").local({"http://collector:4317": collector.grpc_url}))
        export_a_span(terminal)
        terminal.run(
            snippet("docs/guides/traces.md", "langfuse").local({"https://langfuse.example.com": collector.http_url})
        )
        export_a_span(terminal)

    ((path, headers),) = collector.posts
    assert [span.name for span in collector.spans] == ["chat", "chat"]
    assert (path, headers["Authorization"]) == ("/api/public/otel/v1/traces", "Basic cGs6c2s=")
    assert headers["x-langfuse-ingestion-version"] == "4"


def test_the_scripted_model_calls_a_tool(capsys):
    snippet("docs/guides/testing.md", "ScriptedChatModel(").execute()

    assert "'name': 'order_status', 'args': {'number': 7}" in capsys.readouterr().out
