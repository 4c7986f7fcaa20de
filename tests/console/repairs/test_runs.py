"""Answering, pausing, retrying, cancelling and deleting runs in the console."""

import pytest
from playwright.sync_api import expect

from stepwell.errors import RunNotFound
from tests.console.actions import refresh
from tests.console.repairs.sending import show, stopped

pytestmark = pytest.mark.slow


def test_an_answer_reaches_its_own_question_only(tenant, page, send):
    chat = tenant.chat()
    handle = stopped(chat, "form", "PAUSED")
    show(page, chat)
    expect(page.locator(".asks")).to_contain_text("What is your <b>name</b>?")
    page.get_by_label("Answer", exact=True).fill("Ann")
    send.press("Answer and resume", unchanged=lambda: handle.get().segment)
    assert len(handle.wait(60).interrupts) == 2

    assert send.repeat().status_code == 200
    path, fields = send.last
    assert send.post(path, fields | {"format": "json"}).status_code == 409
    assert (handle.get().segment, handle.get().state) == (2, "PAUSED")

    page.goto(f"/runs/{handle.id}/resume")
    page.get_by_label("Send as JSON").check()
    page.get_by_label("Answer 1").fill("7")
    page.get_by_label("Answer 2").fill("seven")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("JSON")
    page.get_by_label("Answer 2").fill("7")
    page.keyboard.press("Control+Enter")
    page.wait_for_url(f"**/runs/{handle.id}")
    assert chat.finish(handle).output["notes"] == ["Ann", 7, 7]


def test_an_idle_session_shows_a_new_run_and_keeps_what_is_typed(tenant, page):
    chat = tenant.chat()
    chat.run("slow", {"notes": []})
    show(page, chat)
    stopped(chat, "form", "PAUSED")
    refresh(page)
    page.get_by_label("Answer", exact=True).fill("An")

    queued = chat.submit("slow", {"notes": []})
    refresh(page)
    expect(page.locator("#history")).to_contain_text(queued.id[:8])
    page.keyboard.type("n")
    expect(page.get_by_label("Answer", exact=True)).to_have_value("Ann")


def test_a_run_is_paused_and_resumed(tenant, page, send):
    chat = tenant.chat()
    chat.hold("first")
    # Otherwise the graph could end before the pause had reached it.
    handle = chat.submit("slow", {"notes": []}, durability="sync")
    chat.reach("first")
    show(page, chat)
    send.press("Pause", unchanged=lambda: handle.get().state)
    pause = send.last
    chat.release("first")
    assert handle.wait(60).reason == "REQUESTED"

    refresh(page)
    send.press("Resume", unchanged=lambda: handle.get().state)
    assert "has been continued" in send.post(*pause).text
    assert chat.finish(handle).output["notes"] == ["first", "second"]


def test_a_retry_is_of_the_failure_that_was_shown(tenant, page, send):
    chat = tenant.chat()
    handle = stopped(chat, "fragile", "FAILED")
    show(page, chat)
    expect(page.locator("#current")).to_contain_text("it is not mended")
    send.press("Retry", unchanged=lambda: handle.get().segment)
    assert handle.wait(60).state == "FAILED"

    assert send.repeat().status_code == 200
    assert (handle.wait(60).segment, len(chat.notes("tries"))) == (2, 2)


def test_cancelling_and_deleting_a_run_ask_first(tenant, page, send):
    chat = tenant.chat()
    handle = stopped(chat, "form", "PAUSED")
    show(page, chat)
    page.get_by_role("link", name="Cancel the run").press("Enter")
    expect(page.get_by_role("link", name="Go back")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Cancel the run")).to_be_focused()
    send.open("Cancel the run")
    send.press("Cancel the run", unchanged=lambda: handle.get().state)
    assert (handle.get().state, send.repeat().status_code) == ("CANCELLED", 200)

    page.goto(f"/runs/{handle.id}/delete")
    send.press("Delete the run", unchanged=lambda: handle.get().state)
    with pytest.raises(RunNotFound):
        handle.get()

    before, undone = chat.session.state().values, stopped(chat, "form", "PAUSED", {"notes": ["undo me"]})
    show(page, chat)
    send.open("Cancel the run").get_by_label("Also put its session back").check()
    send.press("Cancel the run", unchanged=lambda: undone.get().state)
    assert chat.session.state().values == before


def test_cancelling_all_spares_a_run_that_came_after_the_question(tenant, page, send):
    chat = tenant.chat()
    shown = [stopped(chat, "form", "PAUSED"), chat.submit("form", {})]
    show(page, chat)
    expect(send.open("Cancel all unfinished runs")).to_contain_text("Cancel 2 runs?")
    later = chat.submit("slow", {})
    send.press("Cancel these runs", unchanged=lambda: shown[0].get().state)
    assert [one.wait(60).state for one in (*shown, later)] == ["CANCELLED", "CANCELLED", "SUCCEEDED"]
