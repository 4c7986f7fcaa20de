"""A session's page."""

import pytest

from tests.console.web_client import link, words
from tests.support.probing import say


@pytest.mark.parametrize("id", ["..", "a/../b?c=d#e%2F+", " ", "line\nbreak\0", "会话 \u202e"])
def test_a_session_opens_whatever_its_id(tenant, id):
    tenant.client.submit("thinker", say(), session=id).wait(60)

    assert "Four." in words(tenant.web.get(link(tenant.web.get("/sessions"), "<bdi>")))
    assert "Four." in words(tenant.web.get("/find", params={"id": id}, follow_redirects=True))


def test_a_long_session_comes_a_page_at_a_time(tenant):
    chat = tenant.chat()
    said = [(role, f"{role} {turn}.") for turn in range(500) for role in ("assistant", "user")]
    run = chat.run("thinker", {"messages": said})

    latest = tenant.web.get("/session", params={"id": chat.id})
    assert "942 to 1,001 of 1,001" in words(latest)
    assert "user 0." not in words(latest)
    assert "user 0." in words(tenant.web.get(link(latest, "First")))
    assert "882 to 941" in words(tenant.web.get(link(latest, "Earlier")))
    before_the_reply = words(tenant.web.get(link(latest, "No. 0")))
    assert "before model ran" in before_the_reply and "Four." not in before_the_reply
    assert len(tenant.web.get(link(latest, "JSON")).json()["messages"]) == 1001

    trace = tenant.web.get(f"/runs/{run.id}")
    assert "Reasoning Two and two. Reply Four. What the model saw 1,000 messages" in words(trace)
    assert f"{run.usage.input_tokens:,} in, {run.usage.output_tokens} out Cost ${run.usage.usd:.2f}" in words(trace)
    assert "user 250." not in words(trace)
    assert "user 250." in words(tenant.web.get(link(trace, "Show 979 more")))
    assert len(tenant.web.get(link(trace, "JSON")).json()["input"]) == 1000
