"""The playground's stream outlasts the scheduler that it reads from, and the waterfall shows the crash."""

import json
import re
from pathlib import Path

import pytest

from tests.console.web_client import words
from tests.support.deployments import ForkedDeployment
from tests.support.probing import deploy, say
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    config, env = Path(__file__).parent / "agents/stepwell.toml", {"STEPWELL_SCHEDULER__LEASE": "2s"}
    with deploy(tmp_path_factory.mktemp("probes"), config, env, auth=True, using=ForkedDeployment) as running:
        yield running


def transcripts(response):
    """The text of each state of the transcript, as a page would have it."""
    markup = {}
    for line in response.iter_lines():
        if line.startswith('data: {"regions"') and (items := json.loads(line[6:])["regions"].get("said")):
            markup |= dict(item for item in items if len(item) == 2)
            yield " ".join(markup[key] for key, *_ in items)


def test_one_stream_goes_on_through_a_crash_and_shows_no_text_twice(tenant):
    (chat := tenant.chat()).hold("word")
    chat.submit("chat", say("Begun slowly ended."), node_events=True)
    chat.reach("word")

    with tenant.web.stream("GET", "/playground/events", params={"session": chat.id}) as response:
        shown = transcripts(response)
        next(one for one in shown if "<p>Begun</p>" in one)
        chat.crash_at("word")
        later = list(shown)

    assert "<p>Begun slowly ended.</p>" in later[-1]
    assert all(one.count("<p>Begun") <= 1 for one in later)


def test_a_crash_shows_in_the_waterfall(tenant):
    chat = tenant.chat()
    chat.hold("hold")
    handle = chat.submit("chat", say([["hold", {}]], "Over."))
    chat.reach("hold")
    chat.crash_at("hold")
    chat.finish(handle)

    until(lambda: tenant.web.get("/").status_code == 200)
    trace = tenant.web.get(f"/runs/{handle.id}")
    assert re.findall(r'class="phase (\w+)"', trace.text)[-3:] == ["running", "crashed", "running"]
    assert "After 1 crash" in words(trace)
    assert "under way" not in words(trace)
