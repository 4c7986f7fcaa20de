"""The playground's stream outlasts the scheduler that it reads from."""

import json
from pathlib import Path

import pytest

from tests.support.deployments import ForkedDeployment
from tests.support.probing import deploy, say

pytestmark = pytest.mark.slow


@pytest.fixture
def deployment(tmp_path):
    config, env = Path(__file__).parent / "agents/stepwell.toml", {"STEPWELL_SCHEDULER__LEASE": "2s"}
    with deploy(tmp_path, config, env, auth=True, using=ForkedDeployment) as running:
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
