"""`stepwell replay`, on a set of a deployment's runs."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from stepwell._cli import execute
from tests.docs.pages import snippet
from tests.support.probing import deploy
from tests.support.provider import LocalProvider

pytestmark = pytest.mark.slow

SHOP = Path(__file__).parent / "shop"


@pytest.fixture(scope="module")
def provider():
    with LocalProvider() as running:
        running.answer("Hello")
        yield running


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, provider):
    with deploy(tmp_path_factory.mktemp("probes"), SHOP / "stepwell.toml", provider.env) as running:
        yield running


@pytest.fixture(scope="module")
def chats(deployment):
    """The runs of `support`, newest first. One more is held back, and is in no set."""
    runs = [deployment.client.submit("support", {"messages": [text]}).wait(60) for text in ("Hi", "refund", "Hello")]
    deployment.client.submit("support", {"messages": ["Later"]}, delay=3600)
    return runs[::-1]


@pytest.fixture
def replay(deployment, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("STEPWELL_ADDRESS", deployment.address)
    monkeypatch.chdir(tmp_path)

    def run(changes, *words):
        monkeypatch.setenv("CHANGES", changes)
        return execute(["replay", *words, f"--config={SHOP / 'stepwell.toml'}"]), *capsys.readouterr()

    return run


def totals(file):
    return [ElementTree.parse(file).getroot().get(name) for name in ("tests", "failures", "errors")]


def test_the_newest_runs_of_the_same_code_pass(replay, deployment, chats):
    runs = [deployment.client.submit(agent, {"value": 1}).wait(60) for agent in ("review", "nested")][::-1]

    status, out, _ = replay("", "--limit=2", "--jobs=1", "--json", "--junit=reports/replay.xml")

    assert [(one["run"], one["verdict"]) for one in json.loads(out)["runs"]] == [(run.id, "same") for run in runs]
    assert (status, totals("reports/replay.xml")) == (0, ["2", "0", "0"])


def test_the_runs_that_one_change_affects_are_one_group(replay, chats):
    status, out, err = replay("prompt", *shlex.split(snippet("docs/guides/trying-changes.md", "--junit"))[2:])

    def without_ids(text):
        return re.sub(r"[\da-f-]{36}", "ID", text)

    assert without_ids(out) == without_ids(snippet("docs/guides/trying-changes.md", "Different, 3 runs"))
    assert (status, err.splitlines()[0], totals("replay.xml")) == (1, "Replaying 3 runs.", ["3", "3", "0"])


def test_no_fault_takes_another_replay_with_it_and_nothing_is_called(replay, deployment, provider):
    values = ("same", "loud", "raise 1", "raise 2", "embed", "draw", "crash", "hang")
    names = {deployment.client.submit("direct", {"value": value}).wait(60).id: value for value in values}
    calls, received, children = (deployment.probe_dir / "calls").read_text(), len(provider.received), processes()

    status, out, _ = replay("faults", "--agent=direct", "--jobs=2", "--timeout=6s", "--json", "--junit=replay.xml")

    found = {names[one["run"]]: (one["verdict"], one["cause"], one["step"]) for one in json.loads(out)["runs"]}
    unrecorded = "Today's graph makes {}, whose reply no recording holds"
    assert found == {
        "same": ("same", None, None),
        "loud": ("different", "The call to the tool notify in the node call differs, at arguments.text", 2),
        **dict.fromkeys(("raise 1", "raise 2"), ("different", "Today's graph raises ValueError in the node call", 1)),
        "embed": ("skipped", unrecorded.format("a call to the model text-embedding-3-small"), 1),
        "draw": ("skipped", unrecorded.format("a request to /images/generations"), 1),
        "crash": ("error", "The replay's process ended with the status 7", None),
        "hang": ("error", "The replay did not end within 6 s", None),
    }
    assert (status, totals("replay.xml")) == (1, ["8", "3", "2"])
    texts = "".join(ElementTree.parse("replay.xml").getroot().itertext())
    assert r"raise 1 <&]]> \x00\x1b[31m \ud800 \uffff" in texts and "going down" in texts
    assert ((deployment.probe_dir / "calls").read_text(), len(provider.received)) == (calls, received)
    assert processes() <= children


def processes():
    return {one.pid for one in psutil.Process().children() if one.status() != psutil.STATUS_ZOMBIE}


@pytest.mark.parametrize(("agent", "input"), [("silent", {"messages": ["Hi"]}), ("silent_review", {"value": 1})])
def test_a_run_whose_content_was_not_traced_is_skipped_by_name(replay, deployment, agent, input):
    run = deployment.client.submit(agent, input).wait(60)

    status, out, err = replay("", f"--agent={agent}", "--junit=replay.xml")

    assert out.startswith("Skipped, 1 run: The run was traced without its whole content") and run.id in out
    assert (status, err.splitlines()[-1]) == (4, "Nothing was replayed: every run was skipped.")
    assert ElementTree.parse("replay.xml").find(f".//testcase[@name='{run.id}']/skipped") is not None


def test_an_empty_set_is_no_pass(replay, chats):
    status, out, err = replay("", "--until=1h", "--junit=replay.xml")

    assert (status, out, err) == (4, "", "Nothing was replayed: no ended or paused run matches.\n")
    assert totals("replay.xml") == ["1", "0", "1"]


def test_a_project_that_does_not_load_is_one_error(replay, chats):
    status, out, err = replay("broken", "--agent=support", "--jobs=1", "--junit=replay.xml")

    assert (status, out, totals("replay.xml")) == (1, "", ["1", "0", "1"])
    assert "error: agent 'support': cannot import changing.py: KeyError" in err


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ([], 2, "give a RUN, or choose a set"),
        (["7", "--limit=1"], 2, "go without RUN"),
        (["--limit=1", "--save=file"], 2, "--save writes one run's recording"),
        (["--limit=1", "--timeout=0s"], 1, "--timeout"),
        (["--agent=suport"], 1, "no agent 'suport'; this project has: support"),
    ],
)
def test_a_bad_command_is_refused(replay, words, status, text):
    found, _, err = replay("", *words)

    assert (found, text in err) == (status, True), err
