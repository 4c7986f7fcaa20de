"""The overview, and usage over a range of days."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from stepwell_observer.console import overview, versions
from stepwell_state import index_rows
from tests.console.actions import paused, refresh
from tests.console.web_client import link, listed_runs, words
from tests.support.probing import say
from tests.support.waiting import until


def test_the_overview_shows_what_needs_a_person_as_it_happens(tenant, page, monkeypatch):
    monkeypatch.setattr(index_rows, "_LONGEST_USUAL_WAIT_US", 0)
    page.goto("/")
    expect(page.get_by_text("Nothing needs a person")).to_be_visible()

    tenant.chat().run("desk", say("Fine."), user="ann")
    tenant.chat().submit("desk", say("Later."), delay=3600)
    slow, blocked = tenant.chat(), tenant.chat()
    slow.hold("hold")
    overdue = slow.submit("hasty", say([["hold", {}]], "Over."))
    waiting, behind = paused(blocked, "pay", cents=1), blocked.submit("desk", say("Next."))
    unknown, failed = paused(tenant.chat(), "ship"), tenant.chat().submit("clerk", say())
    assert failed.wait(60).state == "FAILED"
    until(lambda: overdue.get().activity == "OVERDUE")
    until(lambda: "ann" in words(tenant.web.get("/")))
    refresh(page)

    expected = {"Stuck": [unknown, behind], "Overdue": [overdue], "Failed": [failed], "Waiting": [waiting]}
    for name, runs in expected.items():
        expect(page.get_by_role("region", name=name).locator("[data-row]")).to_have_text([run.id[:8] for run in runs])
        expect(page.locator(f"#count-{name.lower()} b")).to_have_text(str(len(runs)))
    expect(page.locator("#failed")).to_contain_text("IndexError")
    expect(page.locator("#failed").get_by_role("button", name="Retry")).to_be_visible()
    expect(page.get_by_role("table", name="By user")).to_contain_text("ann")
    expect(page.get_by_role("table", name="By agent")).to_contain_text("desk")
    expect(page.get_by_text("Nothing needs a person")).to_be_hidden()
    assert listed_runs(tenant.web.get(link(tenant.web.get("/"), "Queued"))) == [behind.id]

    slow.release("hold")
    slow.finish(overdue)
    refresh(page)
    expect(page.locator("#overdue")).to_be_hidden()


def test_the_overview_stops_counting_and_forgets_old_failures(tenant, monkeypatch):
    monkeypatch.setattr(overview, "_COUNTED", 2)
    for handle in [tenant.chat().submit("clerk", say()) for _ in range(3)]:
        handle.wait(60)

    assert "Failed 2+ in the last" in words(tenant.web.get("/"))
    monkeypatch.setattr(overview, "_FAILED_SECONDS", 0)
    assert "Failed 0 in the last" in words(tenant.web.get("/"))


def test_usage_is_shown_for_today_and_for_any_range_with_the_largest_first(tenant):
    runs = {f"u{n}": tenant.chat().run("desk", say("word " * 40 * n), user=f"u{n}") for n in (3, 7, 1, 5, 2, 6, 4)}
    total, day = sum(run.usage.total_tokens for run in runs.values()), datetime.now(UTC).date()

    def usage(**query):
        return words(tenant.web.get("/usage", params=query))

    until(lambda: f"Tokens {total:,} " in usage(days=1))
    for query in ({"days": 1, "measure": "cost"}, {"days": 1}, {"since": "2001-01-01", "measure": "cost"}):
        table = usage(by="user", **query).partition("Share of")[2]
        assert re.findall(r"\bu(\d)\b", table) == list("7654321")
    assert re.findall(r"\bu(\d)\b", words(tenant.web.get("/"))) == list("76543")
    assert f"others: {runs['u1'].usage.total_tokens + runs['u2'].usage.total_tokens:,} " in usage(by="user")
    assert f"Tokens {total:,} " in usage(since="9999-12-31", until="0001-01-01")
    assert "No usage in these 3 days" in usage(since=day - timedelta(4), until=day - timedelta(2))


def test_the_figures_of_versions_are_of_the_latest_runs_in_any_period(tenant, monkeypatch):
    admin = tenant.visit(tenant.new_key("admin"))
    runs = [tenant.chat().run("thinker", say()) for _ in range(3)]

    def measure(most):
        monkeypatch.setattr(versions, "_MEASURED_RUNS", most)
        return admin.get("/versions?agent=thinker&days=30")

    whole, cut = measure(3), measure(2)
    assert ("Current 0 3 " in words(whole), "latest runs" in words(whole)) == (True, False)
    assert re.search("latest runs.* stepwell versions --since 30d --agent thinker .*Current 0 2 ", words(cut))
    since = datetime.fromisoformat(re.search('accepted since <time datetime="([^"]*)', cut.text)[1])
    assert runs[0].create_time - timedelta(milliseconds=1) < since <= runs[1].create_time
