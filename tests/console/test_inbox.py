"""Approving, editing and rejecting calls, and settling those whose outcome is unknown."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.actions import answer, form_of, paused, refresh, sign_in
from tests.console.web_client import words
from tests.support.probing import results, say
from tests.support.waiting import until


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def edit(card, text):
    card.get_by_text("Edit the arguments").click()
    card.get_by_label("Arguments").fill(text)


@pytest.fixture(params=["with scripts", "without scripts"])
def any_page(request, browser, deployment, page):
    if request.param == "with scripts":
        yield page
        return
    cookies = page.context.storage_state()
    with browser.new_context(base_url=deployment.console, java_script_enabled=False, storage_state=cookies) as context:
        yield context.new_page()


def test_the_inbox_approves_edits_and_rejects(tenant, page):
    chats = [tenant.chat() for _ in range(3)]
    first, second, third = (paused(chat, "pay", cents=100 * n) for n, chat in enumerate(chats, 1))
    page.goto("/inbox")
    rejected, edited, _ = page.locator("form.request").all()
    edit(edited, '{"cents": "some"}')
    rejected.get_by_label("Comment").fill("Too old.")
    page.keyboard.press("Enter")
    rejected.get_by_role("button", name="Reject").click()
    expect(rejected.get_by_role("status")).to_contain_text('Rejected: pay {"cents": 100}')
    assert "Too old." in results(chats[0].finish(first))[0]

    edited.get_by_role("button", name="Approve").click()
    expect(edited.get_by_role("alert")).to_contain_text("cents")
    expect(edited.get_by_label("Arguments")).to_have_value('{"cents": "some"}')
    edited.get_by_label("Arguments").fill('{\n"cents": 150\n}')
    page.context.set_offline(True)
    edited.get_by_role("button", name="Approve").click()
    expect(edited.get_by_role("alert")).to_contain_text("may or may not have been done")
    page.context.set_offline(False)
    edited.get_by_role("button", name="Approve").click()
    expect(edited.get_by_role("status")).to_contain_text('Approved as edited: pay {"cents": 150}')
    chats[1].finish(second)

    page.goto(f"/runs/{third.id}")
    page.get_by_text("Decide in the inbox").click()
    page.get_by_role("button", name="Approve").click()
    page.get_by_text("Follow the run").click()
    chats[2].finish(third)
    assert [chat.notes("payments") for chat in chats] == [[], [150], [300]]
    assert "approved pay" in words(tenant.web.get(f"/runs/{third.id}"))


def test_an_edit_that_is_folded_away_is_still_what_is_paid(tenant, any_page, page):
    chat = tenant.chat()
    handle = paused(chat, "pay", cents=9000)
    any_page.goto("/inbox")
    card = any_page.locator("form.request")
    edit(card, '{"cents": 10}')
    expect(card.locator("pre:visible")).to_have_count(0)
    card.get_by_text("Edit the arguments").click()
    if any_page is page:
        expect(card.locator("pre:visible")).to_have_text(['{"cents": 10}'])
    else:
        card.get_by_role("button", name="Approve").click()
        expect(card.get_by_role("alert")).to_contain_text("nothing was approved")
        expect(card.get_by_label("Arguments")).to_have_value('{"cents": 10}')
    card.get_by_role("button", name="Approve as edited").click()

    expect(any_page.get_by_role("status")).to_contain_text('Approved as edited: pay {"cents": 10}')
    chat.finish(handle)
    assert chat.notes("payments") == [10]


def test_an_edit_that_is_discarded_is_none(tenant, page):
    chat = tenant.chat()
    handle = paused(chat, "pay", cents=2**63 - 1)
    page.goto("/inbox")
    edit(page, '{"cents": 10}')
    page.get_by_role("button", name="Discard the edit").dblclick()
    page.get_by_role("button", name="Approve").click()

    expect(page.get_by_role("status")).to_contain_text(f'Approved: pay {{"cents": {2**63 - 1}}}')
    chat.finish(handle)
    assert chat.notes("payments") == [2**63 - 1]


def test_an_edit_is_paid_exactly_or_refused(tenant, page):
    chat = tenant.chat()
    handle = paused(chat, "pay", cents=1)
    page.goto("/inbox")
    page.get_by_text("Edit the arguments").click()
    for text, outcome in [
        ('{"cents": 1, "c\\u0065nts": 9000}', "'cents' is given 2 times"),
        ('{"cents": 9007199254740993.0}', "would be rounded to 9007199254740992.0"),
        ('{"cents": 1e-99999999999999999999999}', "would be rounded to 0.0"),
        ('{"cents": 99999999999999999999}', "cannot be stored"),
        ('{"cents": 1,\n"to": "ann\u202e"}', "Line 2 has a character that cannot be seen"),
        ('{"cents": 1', "not valid JSON"),
        ('{\t"cents": 9007199254740993}', "Approved as edited"),
    ]:
        page.get_by_label("Arguments").fill(text)
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".answer")).to_contain_text(outcome)

    chat.finish(handle)
    assert chat.notes("payments") == [9007199254740993]


def test_arguments_are_shown_whole_and_in_their_order(tenant, page):
    paused(tenant.chat(), "pay", cents=1, to="a\u3164\xa0\ufe0f\x7f" + "w " * 15_000 + "end", split=["\u05d0", 7, 8])
    page.goto("/inbox")
    shown = page.locator("pre:visible")

    expect(shown).to_contain_text(re.compile(r'"a\\u3164\\u00a0\\ufe0f\\u007fw .* end"'))
    name, first, second = (middle(shown.get_by_text(text, exact=True))[0] for text in ('"\u05d0"', "7", "8"))
    assert name < first < second
    hides_nothing = "box => box.clientHeight > 0 && box.scrollHeight <= box.clientHeight"
    assert shown.evaluate(hides_nothing)
    page.get_by_text("Edit the arguments").click()
    until(lambda: page.get_by_label("Arguments").evaluate(hides_nothing))


def test_a_second_click_decides_nothing_more(tenant, any_page):
    chat = tenant.chat()
    first, second = paused(chat, "pay", cents=100), paused(tenant.chat(), "pay", cents=200)
    any_page.goto("/inbox")
    posts = []
    any_page.on("request", lambda sent: sent.method == "POST" and posts.append(sent))
    place = middle(any_page.get_by_role("button", name="Approve").first)

    any_page.mouse.click(*place)
    expect(any_page.get_by_role("status")).to_contain_text('Approved: pay {"cents": 100}')
    any_page.mouse.dblclick(*place)
    any_page.keyboard.press("Enter")

    chat.finish(first)
    expect(any_page.get_by_role("status")).to_contain_text('Approved: pay {"cents": 100}')
    assert (len(posts), chat.notes("payments"), second.get().state) == (1, [100], "PAUSED")


def test_a_refresh_moves_no_card_and_drops_no_edit(tenant, page):
    chat = tenant.chat()
    first, second = paused(tenant.chat(), "pay", cents=100), paused(chat, "pay", cents=200)
    page.goto("/inbox")
    cards = page.locator("form.request")
    edit(cards.nth(1), '{"cents": 20}')
    place = middle(cards.nth(1).get_by_role("button", name="Approve"))
    page.mouse.move(0, 0)

    first.cancel()
    third = paused(tenant.chat(), "pay", cents=300)
    refresh(page)
    expect(cards).to_have_count(3)
    expect(cards.first.locator("fieldset")).to_have_attribute("inert", "")
    page.mouse.dblclick(*place)

    expect(cards.nth(1).get_by_role("status")).to_contain_text("Approved as edited")
    chat.finish(second)
    assert (chat.notes("payments"), third.get().state) == ([20], "PAUSED")
    page.evaluate("""Object.defineProperty(document, "hidden", {value: true});
        document.dispatchEvent(new Event("visibilitychange"))""")
    expect(cards.locator("pre:visible")).to_have_text(['{"cents": 300}'])


def test_a_verdict_on_one_try_does_not_settle_the_next(tenant, page):
    chat = tenant.chat()
    handle = chat.submit("desk", say([["ship", {"hangs": 2}]], "Done."))
    assert handle.wait(60).reason == "OUTCOME_UNKNOWN"
    page.goto("/inbox")
    page.get_by_label("Live").uncheck()
    assert "Will run: ship" in words(answer(tenant.web, verdict="run_again"))
    until(lambda: len(chat.notes("shipments")) == 2 and handle.get().state == "PAUSED")

    page.get_by_role("button", name="It did not; run it").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since it was shown")
    assert (len(chat.notes("shipments")), handle.get().state) == (2, "PAUSED")

    page.get_by_label("Live").check()
    refresh(page)
    page.locator("form.request").nth(1).get_by_role("button", name="It did not; run it").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Will run")
    chat.finish(handle)
    assert len(chat.notes("shipments")) == 3


def test_the_inbox_gives_each_verdict_on_an_unknown_outcome(tenant, page):
    chats = {button: tenant.chat() for button in ("It took effect", "It did not; leave it", "It did not; run it")}
    handles = [chat.submit("desk", say([["ship", {}]], "Done.")) for chat in chats.values()]
    assert [handle.wait(60).reason for handle in handles] == ["OUTCOME_UNKNOWN"] * 3
    assert "Write what the model is to be told" in words(answer(tenant.web, verdict="result", text=" "), 400)
    page.goto("/inbox")

    told = []
    for (button, chat), handle in zip(chats.items(), handles, strict=True):
        card = page.locator("form.request", has_text=chat.id)
        card.get_by_label("What to tell the model").fill("one\ntwo")
        card.get_by_role("button", name=button).click()
        expect(card.get_by_role("status")).to_contain_text("ship")
        result = chat.finish(handle).output["messages"][2]
        told.append((result["status"], "one\ntwo" in result["content"], len(chat.notes("shipments"))))

    assert told == [("success", True, 1), ("error", True, 1), ("success", False, 2)]


def test_a_call_that_another_has_decided_says_so(tenant):
    paused(tenant.chat(), "pay", cents=1)
    form = form_of(tenant.web) | {"verdict": "approve"}
    answer(tenant.web, verdict="reject")

    assert "is rejected already" in words(tenant.web.post("/inbox", data=form), 409)


def test_markup_in_a_decided_call_is_shown_as_text(deployment, tenant, page):
    paused(tenant.chat(), "pay", cents=1, to="<i>bo</i>")
    sign_in(page, deployment, tenant.new_key("approver", "<b>bea</b>"))
    page.goto("/inbox")
    page.get_by_role("button", name="Reject").click()

    expect(page.get_by_role("status")).to_contain_text('"to": "<i>bo</i>"} by <b>bea</b>')
