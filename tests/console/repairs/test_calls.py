"""What the console shows of a tool call, and of the person who decided it."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.actions import paused, sign_in
from tests.console.repairs.sending import stopped
from tests.console.web_client import field, words
from tests.support.probing import results, say
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_a_card_has_the_customers_question_and_no_button_for_an_end_user(deployment, tenant, page):
    chat, asked = tenant.chat(), say([["delegate", {"replies": [[["pay", {"cents": 5}]], "Paid."]}]], "Done.")
    handle = stopped(chat, "desk", "PAUSED", asked, user="ann")
    sign_in(page, deployment, tenant.new_key("caller", "ann"))
    page.goto("/inbox")
    expect(page.locator(".question-asked .text")).to_have_text(asked["messages"][0]["content"])
    expect(page.locator("form.request")).to_contain_text("waits for an approver")
    expect(page.locator("form.request").get_by_role("button")).to_have_count(0)
    ann = tenant.visit(tenant.new_key("caller", "ann"))
    form = {name: field(ann.get("/inbox"), name) for name in ("token", "run", "call", "version")}
    assert ann.post("/inbox", data=form | {"verdict": "approve"}).status_code == 403
    assert (handle.get().state, chat.notes("payments")) == ("PAUSED", [])


def test_typed_text_outlasts_an_outage(deployment, tenant, page, monkeypatch):
    chat, other = tenant.chat(), tenant.chat()
    handle, asking = paused(chat, "pay", cents=5), stopped(other, "form", "PAUSED")
    page.goto("/inbox")
    page.get_by_label("Comment").fill("Too old.")
    card = {name: field(tenant.web.get("/inbox"), name) for name in ("token", "run", "call", "version")}
    answer = {"token": card["token"], "segment": "1", f"answer:{asking.get().interrupts[0].id}": "Ann"}

    with monkeypatch.context() as patch:
        patch.setattr("stepwell_observer.console.api._TIMEOUT_SECONDS", -1)
        page.get_by_role("button", name="Reject").click()
        expect(page.get_by_role("alert")).to_contain_text("safe to press the same button again")
        # These are as a browser without scripts sends them.
        assert "Too old." in words(tenant.web.post("/inbox", data=card | {"comment": "Too old."}), 503)
        assert "Ann" in words(tenant.web.post(f"/runs/{asking.id}/resume", data=answer), 503)
    page.reload()
    expect(page.get_by_label("Comment")).to_have_value("Too old.")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_contain_text("Rejected")
    assert "Too old." in results(chat.finish(handle))[0]
    assert tenant.web.post(f"/runs/{asking.id}/resume", data=answer).headers["location"] == f"/runs/{asking.id}"


@pytest.mark.parametrize(("verdict", "said"), [("result", "took effect"), ("run_again", "did not take effect, and is")])
def test_a_settled_call_names_who_settled_it(tenant, verdict, said):
    chat, bea = tenant.chat(), tenant.visit(tenant.new_key("approver", "bea"))
    handle = stopped(chat, "desk", "PAUSED", say([["ship", {}]], "Done."))
    form = {name: field(bea.get("/inbox"), name) for name in ("token", "run", "call", "version")}
    assert "by bea" in words(bea.post("/inbox", data=form | {"verdict": verdict, "text": "It went."}))
    chat.finish(handle)

    [call] = handle.calls()
    assert (call.settlement.settled_by, call.settlement.verdict) == ("bea", verdict)
    assert "Settled by bea" in words(bea.get(f"/runs/{handle.id}/calls"))
    until(lambda: f"bea has said that ship {said}" in words(bea.get(f"/runs/{handle.id}")))


def test_arguments_that_come_back_unchanged_are_no_edit(tenant):
    chat = tenant.chat()
    handle = paused(chat, "pay", cents=5, to="bo")
    call = handle.approve(handle.calls()[0].id, arguments={"to": "bo", "cents": 5}, user="bea")
    chat.finish(handle)
    assert call.approval.edited_arguments is None
    until(lambda: "bea approved pay" in words(tenant.web.get(f"/runs/{handle.id}")))
    for path in ("", "/calls"):
        assert "edited" not in words(tenant.web.get(f"/runs/{handle.id}{path}"))


def test_a_cut_result_and_a_recording_are_given_whole(tenant):
    run = tenant.chat().run("desk", say([["echo", {"text": "long " * 1000}]], [["ship", {"hangs": 0}]], "Done."))
    cut, short = re.findall('href="([^"]*)">Result', tenant.web.get(f"/runs/{run.id}/calls").text)
    assert tenant.web.get(cut).text == "long " * 1000
    until(lambda: "?step=" in tenant.web.get(short).headers["location"])
    assert b"Done." in tenant.web.get(f"/runs/{run.id}/recording").content
    assert tenant.visit(tenant.new_key("approver")).get(f"/runs/{run.id}/recording").status_code == 403
