"""The list of runs, and a run's trace."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.actions import paused, refresh
from tests.console.web_client import link, listed_runs, words
from tests.support.probing import say
from tests.support.waiting import until


def test_an_engineer_follows_a_wrong_answer_to_its_step(tenant, page):
    child = {"replies": [[["consult", {}]], "Soon."]}
    run = tenant.chat().run("desk", say([["flaky", {}]], [["delegate", child]], "Expect it on Friday."))
    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type(run.id + "\n")

    expect(page.locator("#exchange .assistant")).to_contain_text("Expect it on Friday.")
    rows = page.locator("#rows .row").evaluate_all("""rows => rows.map(row =>
        '.'.repeat(row.className.match(/\\bd(\\d)/)[1]) + row.querySelector('bdi').textContent.split(';')[0])""")
    assert " ".join(rows) == (
        "desk .scripted .flaky ..flaky failed .flaky .scripted .delegate "
        ".clerk ..scripted ..consult ...expert ..scripted .scripted"
    )
    detail = page.locator("#detail")
    expect(detail).to_contain_text("the depot is closed")

    page.keyboard.press("j")
    expect(detail).to_contain_text(re.compile(r"Try\s*2.*worked", re.DOTALL))
    page.keyboard.press("ArrowDown")
    expect(detail.locator(".message")).to_contain_text(["You staff the desk.", "flaky", "calls flaky", "worked"])
    page.keyboard.press("Enter")
    expect(detail).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#rows [aria-current]")).to_be_focused()
    page.reload()
    expect(detail).to_contain_text("calls delegate")

    page.get_by_label("Find text in the steps").fill("COMES on friday")
    page.keyboard.press("Enter")
    page.get_by_label("Only matches").check()
    expect(page.locator("#rows a.row:visible bdi")).to_have_text(["consult", "expert"])
    expect(detail).to_contain_text(re.compile("model call of clerk.*It comes on Friday.*When?", re.DOTALL))
    page.locator("a.row", has_text="consult").click()
    expect(detail).to_contain_text("tool call of clerk")


def test_the_list_and_a_run_keep_up_and_say_when_they_cannot(tenant, page):
    page.goto("/runs")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    chat = tenant.chat()
    chat.hold("hold")
    handle = chat.submit("desk", say([["hold", {}]], "Over."))
    chat.reach("hold")
    refresh(page)
    expect(page.locator("tbody")).to_contain_text("Running")
    page.keyboard.press("j")
    page.context.set_offline(True)
    refresh(page)
    expect(page.locator("#stale")).to_contain_text("may be out of date")
    page.context.set_offline(False)
    refresh(page)
    expect(page.locator("#stale")).to_be_hidden()

    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_contain_text("Running")
    page.wait_for_load_state()
    until(
        lambda: (
            "under way" in tenant.web.get(f"/runs/{handle.id}").text and listed_runs(tenant.web.get("/runs?tool=hold"))
        )
    )
    refresh(page)
    expect(page.locator("#rows .row.open")).to_have_text(re.compile(r"hold\s*under way"))
    chat.release("hold")
    chat.finish(handle)
    refresh(page)
    expect(page.locator("#state")).to_contain_text("Succeeded")
    expect(page.locator("#rows a.row bdi")).to_have_text(["scripted", "hold", "scripted"])
    expect(page.locator("#rows .row.open")).to_have_count(0)


def test_runs_are_searched_and_paged(tenant):
    def search(**filters):
        return listed_runs(tenant.web.get("/runs", params=filters))

    chat = tenant.chat()
    echoed, failed = chat.run("clerk", say([["echo", {"text": "a"}]], "b"), user="ann"), chat.submit("desk", say())
    assert failed.wait(60).state == "FAILED"
    waiting = [tenant.chat().submit("thinker", say(), delay=3600).id for _ in range(50)]

    newest = tenant.web.get("/runs")
    older = tenant.web.get(link(newest, "Older"))
    assert listed_runs(newest) == waiting[::-1]
    assert (listed_runs(older), link(older, "Older")) == ([failed.id, echoed.id], None)
    assert search(agent="clerk") == search(user="ann") == search(user="ann ") == search(tool="echo") == [echoed.id]
    assert search(state="FAILED") == search(reason="error", session=chat.id) == [failed.id]
    assert search(session=chat.id, since=failed.get().create_time.isoformat()) == [failed.id]
    assert "No run matches" in words(tenant.web.get("/runs?until=2001-01-01T00:00"))
    assert "IndexError" in words(tenant.web.get(f"/runs/{failed.id}"))


def test_a_search_of_redacted_steps_does_not_claim_that_none_had_the_text(tenant):
    run = tenant.chat().run("discreet", say("Write to ann@example.com."))
    page = words(tenant.web.get(f"/runs/{run.id}?find=ann@example.com"))

    assert "Not found. The search was partial" in page
    assert "Write to [REDACTED_EMAIL]." in page


def test_a_text_is_found_however_it_was_copied(tenant):
    said = 'She said "don\'t wait" in C:\\temp\nat noon'
    run = tenant.chat().run("desk", say([["echo", {"text": said}]], "Over."))

    def found(text):
        return re.search(r"Found in (\d+)|$", words(tenant.web.get(f"/runs/{run.id}", params={"find": text})))[1]

    # The model's call, and the tool.
    for text in (
        'said "don',
        "at noon ",
        '"at noon"',
        "said \u201cdon\u2019t",
        "C:\\temp at",
        '"text": "She said \\"don',
    ):
        assert found(text) == "2", text
    assert found('said "do wait') is None
    assert "Found in" not in words(tenant.web.get(f"/runs/{run.id}?find=+"))


def test_a_total_of_tokens_counts_the_children(tenant):
    grandchild = [["delegate", {"replies": ["Deep."]}]]
    run = tenant.chat().run("desk", say([["delegate", {"replies": [grandchild, "Soon."]}]], "Over."))
    family = list(tenant.client.runs())
    total = f"{sum(one.usage.total_tokens for one in family):,}"

    assert len(family) == 3
    assert f"{run.usage.total_tokens + run.child_tokens:,}" == total
    assert run.usage.usd + run.child_usd == pytest.approx(sum(one.usage.usd for one in family))
    assert f" {total} " in words(tenant.web.get("/runs", params={"session": run.session}))
    page = tenant.web.get(f"/runs/{run.id}")
    assert f"Tokens, with children {total} " in words(page)
    assert re.search(r'class="figure tokens">([\d,]+)', page.text)[1] == total


def test_a_rejected_call_says_so_in_words_for_a_person(tenant):
    handle = paused(tenant.chat(), "pay", cents=1)
    handle.reject(handle.calls()[0].id, comment="Too much.")
    assert handle.wait(60).state == "SUCCEEDED"
    [step] = [step for step in handle.trace().steps if step.name == "pay"]

    page = words(tenant.web.get(f"/runs/{handle.id}", params={"step": step.id}))
    assert step.verdict == "rejected"
    assert "pay rejected" in page
    assert "replayed" not in page
    assert "a person rejected this call: Too much. What the model was told" in page
