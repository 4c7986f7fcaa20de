"""What a page shows can be pasted: its commands into a shell, and its short ids into the search box and the CLI."""

import html
import os
import re
import shlex
import uuid
from unittest import mock

import pytest

from stepwell._cli import execute
from stepwell._wire import ids
from stepwell_observer.console.commands import explain
from tests.console.actions import paused
from tests.console.web_client import words
from tests.support.probing import say
from tests.support.waiting import until


@pytest.fixture
def shell(tenant, capsys, tmp_path, monkeypatch):
    """Runs a line as a shell would that knows the visitor's key, and not where Stepwell is."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        assignments, arguments = line.split("stepwell ", 1)
        variables = dict(word.split("=", 1) for word in shlex.split(assignments))
        assert "STEPWELL_ADDRESS" in variables, line
        with mock.patch.dict(os.environ, variables, STEPWELL_API_KEY=tenant.key):
            return execute(shlex.split(arguments)), "".join(capsys.readouterr())

    return run


@pytest.fixture
def cli(shell, deployment):
    return lambda line: shell(f"STEPWELL_ADDRESS={deployment.address} stepwell {line}")


def test_each_command_that_a_page_suggests_runs_as_it_is_printed(tenant, shell):
    user = "ann o'neil"
    tenant.client.set_budget("user", user, tokens=1, on_limit="pause")
    broke, waiting = tenant.chat().submit("desk", say("Hello."), user=user), paused(tenant.chat(), "pay", cents=1)
    assert broke.wait(60).reason == "BUDGET"
    until(lambda: "For a spreadsheet" in tenant.web.get("/usage").text)

    paths = ["/", "/usage?days=1&by=user", f"/runs/{broke.id}", f"/runs/{waiting.id}", "/runs/7", "/login"]
    pages = "".join(tenant.web.get(path).text for path in paths)
    lines = [html.unescape(line) for line in re.findall(r"[>`]([^<>`]*\bstepwell [^<>`]*)", pages)]
    assert {line.split()[2] for line in lines} == {"budgets", "usage", "runs", "trace"}
    for line in lines:
        status, output = shell(line)
        assert status == 0, (line, output)
    until(lambda: broke.get().state == "SUCCEEDED")


def test_an_error_cannot_pass_other_commands_off_as_a_suggestion(tenant):
    chat, line = tenant.chat(), "`stepwell budgets set user eve --clear`"
    handle = chat.submit("desk", {"messages": [{"role": line, "content": "Hello."}]})
    assert line in handle.wait(60).error.message
    for path in ("/", f"/runs/{handle.id}", f"/session?id={chat.id}", f"/playground?session={chat.id}"):
        assert line in (shown := words(tenant.web.get(path))), path
        assert f" {line.strip('`')}" not in shown, path

    for rest in ("users erase ann", "budgets show; echo hello", "budgets $(echo)", "budgets 'show"):
        assert "<code" not in explain(f"no session '`stepwell {rest}`'")
    assert explain("<b> `stepwell runs`").startswith("&lt;b&gt; <code")


def test_a_short_id_finds_its_run(tenant, cli):
    handle = paused(chat := tenant.chat(str(uuid.uuid4())), "pay", cents=1)
    short = handle.id[:8]
    assert tenant.web.get(f"/find?id={chat.id[:21]}…").headers["location"] == f"/session?id={chat.id}"

    for text in (short, f" {short.upper()} ", f'"{handle.id}"', handle.id[:13]):
        assert tenant.web.get("/find", params={"id": text}).headers["location"] == f"/runs/{handle.id}"
    assert tenant.web.get(f"/runs/{short}").headers["location"] == f"/runs/{handle.id}"
    for line in (
        f"runs show {short}",
        f"trace {short}",
        f"replay {short}",
        f"budgets show run {short}",
        f"runs cancel {short}",
    ):
        status, output = cli(line)
        assert (status, handle.id in output) == (0, True), (line, output)
    assert cli("runs show 00000000") == (1, "error: no run's id begins with 00000000\n")


def test_a_short_id_of_two_runs_lists_both_and_acts_on_neither(tenant, cli):
    seen, number = {}, 0
    # Some 80,000 ids have two that begin alike.
    while (short := ids.derive_run_id(tenant.name, "twins", str(number))[:8]) not in seen:
        seen[short], number = number, number + 1
    chat = tenant.chat("twins")
    twins = [chat.submit("desk", say(), delay=3600, request_id=str(one)) for one in (seen[short], number)]
    assert [twin.id[:8] for twin in twins] == [short, short]

    page, (status, output) = words(tenant.web.get(f"/find?id={short}")), cli(f"runs cancel {short}")
    assert (status, "names more than one thing" in page, "several runs" in output) == (1, True, True)
    for twin in twins:
        assert (twin.id in page, twin.id in output, twin.get().state) == (True, True, "QUEUED")


def test_a_number_finds_a_checkpoint_of_its_session(tenant, cli, page):
    chat = tenant.chat()
    chat.run("desk", say([["echo", {"text": "a"}]], "Over."))
    checkpoints = {one.step: one.id for one in chat.session.history()}
    page.goto(f"/session?id={chat.id}")
    page.keyboard.press("/")
    page.keyboard.type("No. 1\n")
    page.wait_for_url(f"**/session?id={chat.id}&checkpoint={checkpoints[1]}")

    assert tenant.web.get("/find", params={"id": f"{chat.id} Start"}).headers["location"].endswith(checkpoints[-1])
    assert "Of which session?" in words(tenant.web.get("/find?id=No.+1"), 404)
    assert "no such checkpoint" in words(tenant.web.get(f"/find?id=99&session={chat.id}"), 404)
    for name in ("1", "No. 1", "'No. 1'", checkpoints[1][:23]):
        assert checkpoints[1] in cli(f"sessions state {chat.id} --checkpoint {name}")[1]
    assert cli(f"sessions fork {chat.id} --checkpoint 99") == (1, "error: the session has no checkpoint '99'\n")
    assert cli(f"sessions rollback {chat.id} No. 1")[0] == 0

    steps = [one.step for one in chat.session.history()]
    repeated = next(step for step in steps if steps.count(step) > 1)
    assert "names several checkpoints" in cli(f"sessions rollback {chat.id} {repeated}")[1]
    assert "names more than one thing" in words(tenant.web.get(f"/find?id={repeated}&session={chat.id}"))


def test_a_clipped_id_names_its_session_in_the_cli(tenant, cli):
    whole = str(uuid.uuid4())
    run, clipped = tenant.chat(whole).run("desk", say("Hello.")), whole[:21]
    for line in (f"sessions show {clipped}…", f"runs --session {clipped}", f"budgets show session {clipped}"):
        status, output = cli(line)
        assert (status, whole in output) == (0, True), (line, output)
    assert cli(f"run desk '[\"Again.\"]' --session {clipped}")[0] == 0
    assert {one.session for one in tenant.client.runs()} == {run.session}
    assert cli("run desk Hello --session 00000000-00…") == (1, "error: no session's id begins with 00000000-00\n")

    for name in (whole[:-1] + "01"[whole.endswith("0")], "20300131-12"):
        tenant.client.session(name).create()
    assert "several sessions begin" in cli(f"sessions delete {clipped}")[1]
    assert cli("sessions delete 20300131-1")[0] == 1
    assert cli(f"sessions create {clipped}")[0] == 0
    assert cli(f"sessions delete {clipped}") == (0, f"Deleted session {clipped}.\n")
    assert tenant.client.count_sessions() == 3
