"""The SDK and the commands, on a whole deployment."""

import hashlib
import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from stepwell.errors import ConfigError, InvalidArgument
from stepwell.tools import hosted_tools
from tests.hosted.calling import PROJECT
from tests.support.checks import nonempty
from tests.support.deployments import ForkedDeployment


@pytest.fixture(scope="module")
def stepwell():
    with ForkedDeployment(PROJECT / "stepwell.toml") as deployment:
        yield deployment


def asking(*calls):
    return json.dumps(calls)


def printed_command(text, verb):
    return shlex.split(re.search(rf"stepwell (\w+ {verb} .*)", text)[1])


def fingerprint(token):
    return hashlib.sha256(token.encode()).hexdigest()[:8]


def test_each_run_gives_its_own_secrets_and_none_is_stored(stepwell):
    tokens = {"ann": "token-of-ann", "bob": "token-of-bob"}
    question = {"messages": [{"role": "user", "content": asking(["whoami", {}])}]}

    def answer(user):
        run = stepwell.client.submit("shop", question, user=user, secrets={"TOKEN": tokens[user]})
        return run.wait(60).output["messages"][-1]["content"], str(run.trace())

    with ThreadPoolExecutor() as threads:
        answers, traces = zip(*threads.map(answer, tokens), strict=True)

    assert list(answers) == [f"{user} shop {fingerprint(token)} north" for user, token in tokens.items()]
    with redis.Redis.from_url(stepwell.redis_url) as store:
        store.config_set("rdbcompression", "no")
        stored = b"".join(store.dump(key) or b"" for key in store.scan_iter())
    assert fingerprint(tokens["ann"]).encode() in stored
    assert "token-of-" not in stored.decode(errors="ignore") + "".join(traces) + nonempty(stepwell.log())


def test_a_secret_comes_from_the_environment_and_is_never_repeated(cli, stepwell, monkeypatch):
    monkeypatch.setenv("TOKEN", "from-the-shell")

    assert fingerprint("from-the-shell") in cli("run", "shop", asking(["whoami", {}]), "--secret", "TOKEN").out
    assert fingerprint("from-the-shell") in cli("tools", "call", "whoami", "--secret", "TOKEN").out
    assert "hunter2" not in cli("run", "shop", "x", "--secret", "TOKEN=hunter2").error()
    with pytest.raises(InvalidArgument, match="must have text"):
        stepwell.client.submit("shop", {}, secrets={"TOKEN": None})


def test_tools_are_listed_and_called(cli):
    assert re.search(r"refund +write +python +order \[amount\] +Refund an order\.", cli("tools").out)
    assert cli("tools", "call", "whoami", "--user", "ann").out.startswith("ann outside ")
    assert "whoami" in cli("tools", "call", "whoam").error()
    assert "size" in cli("tools", "call", "report", '{"size": "big"}').error()
    assert "JSON object" in cli("tools", "call", "report", "[]").error()


def test_the_whole_of_a_long_result_can_be_read(cli):
    excerpt = cli("tools", "call", "report", '{"size": 5000}').out

    assert cli(*printed_command(excerpt.replace("]", ""), "result")).out == "é" * 5000


def test_a_tool_is_registered_called_and_removed(cli, site):
    definition = {"description": "Stock.", "effect": "read", "http": {"method": "GET", "url": site.url + "/{sku}"}}

    assert cli("tools", "register", "stock", json.dumps(definition)).status == 0
    assert cli("tools", "call", "stock", '{"sku": "kettle"}').out == "ok\n"
    assert cli("tools", "unregister", "stock").status == 0
    assert "no tool 'stock'" in cli("tools", "call", "stock").error()
    assert [request.target for request in site.requests] == ["/kettle"]


def test_a_hosted_tool_is_told_its_step_as_its_parent_span(stepwell, site):
    stepwell.client.register_tool("ping", {"description": "Ping.", "effect": "read", "http": {"url": site.url}})
    run = stepwell.client.submit("fresh", {"messages": [asking(["ping", {}])]})
    trace_id = run.wait(60).trace_id
    stepwell.client.unregister_tool("ping")

    assert site.requests[0].headers["traceparent"] == f"00-{trace_id}-{run.trace().steps[1].id}-01"


def test_the_printed_commands_approve_a_call_and_finish_its_run(cli):
    paused = cli("run", "shop", asking(["refund", {"order": 7}]), "--user", "ann")
    assert paused.status == 3
    assert re.search(r'shop +ann .* refund +\{"order": 7\}', cli("approvals").out)

    approved = cli(*printed_command(paused.err, "approve"))

    assert "refunded 0 of order 7" in cli(*printed_command(approved.err, "watch")).out
    assert cli("approvals", "--json").json() == []


def test_one_call_is_edited_and_another_rejected(cli, stepwell):
    run = cli("run", "shop", asking(["refund", {"order": 1}], ["refund", {"order": 2}]), "--detach").out.strip()
    handle = stepwell.client.run(run)
    assert handle.wait(60).reason == "APPROVAL"
    first = next(call for call in stepwell.client.approvals() if call.arguments == {"order": 1})
    assert "name one of" in cli("approvals", "approve", run).error()

    edit = ["--arguments", '{"order": 1, "amount": 5}', "--user", "eve"]
    assert "1 more decision" in cli("approvals", "approve", run, first.id, *edit).err
    assert cli("approvals", "reject", run, "--comment", "Too late.").status == 0

    answer = handle.wait(60).output["messages"][-1]["content"]
    assert "refunded 5 of order 1" in answer
    assert "Too late." in answer
    approval = next(call.approval for call in handle.calls() if call.id == first.id)
    assert (approval.state, approval.decided_by, approval.edited_arguments["amount"]) == ("APPROVED", "eve", 5)
    assert "no call of run" in cli("approvals", "approve", run).error()


def test_a_direct_call_goes_on_after_its_approval(cli):
    words = ["tools", "call", "refund", '{"order": 3}']
    waiting = cli(*words)
    assert waiting.status == 3

    cli(*printed_command(waiting.err, "approve"))

    assert cli(*words, *waiting.err.split()[-2:]).out == "refunded 0 of order 3\n"


def test_a_direct_call_goes_on_after_its_outcome_is_settled(cli):
    words = ["tools", "call", "fail", '{"how": "cut"}']
    unknown = cli(*words)
    assert unknown.status == 3

    assert cli(*printed_command(unknown.err, "settle")).status == 0

    assert cli(*words, *unknown.err.split()[-2:]).out == "It was done.\n"


def test_a_run_that_a_tool_ends_shows_the_retry_and_says_what_to_do(cli):
    ended = cli("run", "shop", asking(["fail", {"how": "busy"}]))

    assert ended.status == 1
    assert re.search(r"^\[retry: .*fail.*\]$", ended.err, re.MULTILINE)
    assert re.search(r"TOOL_ABORT: .*busy.*once the tool works, `stepwell runs retry", ended.err)


async def test_an_agent_that_runs_elsewhere_calls_through_the_gateway(stepwell, monkeypatch):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.delenv("STEPWELL_TOOLGATEWAY_ADDRESS", raising=False)
    whoami, refund = hosted_tools(["whoami", "refund"], user="ann", secrets={"TOKEN": "t"})
    call = {"type": "tool_call", "id": "1", "name": "refund", "args": {"order": 4}}

    assert (refund.metadata, list(refund.args)) == ({"stepwell_hosted": True}, ["order", "amount"])
    assert await whoami.ainvoke({}) == f"ann outside {fingerprint('t')} north"
    assert [refund.invoke(call).status for _ in range(2)] == ["error", "error"]
    (waiting,) = stepwell.client.approvals()
    stepwell.client.run(waiting.run_id).approve(waiting.id)
    assert refund.invoke(call).content == "refunded 0 of order 4"
    with pytest.raises(ConfigError, match="no tool 'refnud'"):
        hosted_tools(["refnud"])
