"""Editing a session's state, going back, and managing sessions in the console."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from stepwell.errors import SessionNotFound
from tests.console.repairs.sending import show, stopped
from tests.console.web_client import field, words
from tests.support.probing import say

pytestmark = pytest.mark.slow


def test_an_edit_is_applied_once_and_never_to_a_state_that_was_not_shown(tenant, page, send):
    chat = tenant.chat()
    handle = stopped(chat, "fragile", "FAILED")
    show(page, chat)
    update = send.open("Edit the state").get_by_label("Update, as JSON")
    update.fill('{"mended": true, "notes": ["mine"]}')
    chat.session.update_state({"notes": ["theirs"]}, as_node="__start__")
    page.get_by_role("button", name="Apply the update").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since this form was opened")
    expect(update).to_have_value('{"mended": true, "notes": ["mine"]}')

    page.keyboard.press("Escape")
    expect(send.open("Edit the state")).to_contain_text("theirs")
    page.get_by_label("As node").fill("__start__")
    send.press("Apply the update", unchanged=lambda: chat.session.state().values)
    assert send.repeat().status_code == 409
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)

    send.open("Run from here")
    send.press("Start the run", unchanged=lambda: list(tenant.client.runs()))
    send.repeat()
    [new] = [run for run in tenant.client.runs() if run.id != handle.id]
    assert chat.finish(tenant.client.run(new.id)).output["notes"] == ["theirs", "mine", "whole"]


@pytest.mark.parametrize("forks", [False, True])
def test_a_run_from_a_mended_state_has_the_settings_of_the_run_that_failed(tenant, forks):
    chat, ann = tenant.chat(), tenant.visit(tenant.new_key("caller", "ann"))
    settings = {"context": {"tone": "warm"}, "config": {"configurable": {"model": "small"}}}
    stopped(chat, "greeter", "FAILED", user="ann", **settings)
    session = chat.session.fork() if forks else chat.session
    session.update_state({"mended": True}, as_node="second")
    path = f"/session/continue?id={session.id}"

    def form(web, *names):
        shown = web.get(path)
        assert ('name="earlier"' in shown.text) == ("earlier" in names)
        return {name: field(shown, name) for name in ("token", "once", "latest", *names)}

    def run_on(fields):
        assert tenant.web.post(path, data=fields).status_code == 303
        return chat.finish(tenant.client.run(next(tenant.client.runs(session=session.id)).id))

    fields = form(tenant.web, "earlier")
    assert "An end user cannot take" in words(ann.post(path, data=fields | form(ann)), 403)
    assert (run := run_on(fields)).output["notes"] == ["second", "warm", "small"]

    # A run that succeeds keeps no settings, so they are asked for.
    session.update_state({}, as_node="second")
    assert "has not failed" in words(tenant.web.post(path, data=form(tenant.web) | {"earlier": run.id}), 409)
    given = {"context": '{"tone": "dry"}', "config": '{"configurable": {"model": "large"}}'}
    assert run_on(form(tenant.web) | given).output["notes"][3:] == ["dry", "large"]


def test_a_message_is_edited_in_its_place(tenant, page, send):
    chat = tenant.chat()
    chat.run("desk", say("It comes on Monday."))
    show(page, chat)
    update = send.open("Edit message 2").get_by_label("Update, as JSON")
    update.fill(update.input_value().replace("Monday", "Friday"))
    send.press("Apply the update", unchanged=lambda: chat.session.state().values)
    assert [one["content"] for one in chat.session.state().values["messages"][1:]] == ["It comes on Friday."]


def test_going_back_shows_the_writes_and_happens_once(tenant, page, send):
    chat = tenant.chat()
    chat.run("desk", say([["ship", {"hangs": 0}]], "Shipped."))
    sessions, history = (lambda: len(list(tenant.client.sessions()))), (lambda: len(list(chat.session.history())))
    for opener, button, count in (("Fork from here", "Fork", sessions), ("Roll back to here", "Roll back", history)):
        show(page, chat)
        page.get_by_role("link", name="No. 0").click()
        before, dialog = count(), send.open(opener)
        expect(dialog.locator(".writes")).to_have_text('ship {"hangs": 0}')
        dialog.get_by_role("button", name=button).click()
        expect(dialog.get_by_label("I accept")).to_be_focused()
        dialog.get_by_label("I accept").check()
        send.press(button, unchanged=count)
        expect(page.locator("#transcript article")).to_have_count(1)
        assert (chat.id in page.url) == (button == "Roll back")
        send.repeat()
        assert count() == before + 1

    assert len(chat.notes("shipments")) == 1


def test_requests_that_arrive_together_act_once(tenant, send):
    chat = tenant.chat()
    chat.run("slow", {"notes": []})
    path = f"/session/edit?id={chat.id}"
    shown = tenant.web.get(path)
    fields = {name: field(shown, name) for name in ("once", "latest")} | {"update": '{"notes": ["once"]}'}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: send.post(path, fields).status_code, range(4)))
    assert (replies, chat.session.state().values["notes"]) == ([200] * 4, ["first", "second", "once"])


def test_a_session_is_made_labelled_exported_pruned_and_deleted(tenant, page, send):
    chat = tenant.chat()
    page.goto("/sessions")
    send.open("New session").get_by_label("Id").fill(chat.id)
    page.get_by_label("User").last.fill("ann")
    send.press("Create the session", unchanged=lambda: list(tenant.client.sessions()))
    chat.run("slow", {"notes": []}, user="ann")
    read = chat.session.get

    send.manage("Attributes").get_by_label("Name").fill("plan")
    page.get_by_label("Value", exact=True).fill("gold")
    send.press("Set the attribute", unchanged=read)
    assert chat.id in words(tenant.web.get("/sessions?attribute=plan%3Dgold"))
    send.manage("Attributes")
    send.press("Remove", unchanged=read)
    assert "No session matches" in words(tenant.web.get("/sessions?attribute=plan%3Dgold"))

    send.manage("Time to live").get_by_label("Duration").fill("30d")
    send.press("Set the time to live", unchanged=read)
    expect(page.locator("#summary")).to_contain_text("To be deleted")

    page.get_by_text("Manage", exact=True).click()
    with page.expect_download() as saved:
        page.get_by_role("link", name="Export").click()
    assert json.loads(saved.value.path().read_text())["session"]["id"] == chat.id
    assert tenant.visit(tenant.new_key("caller", "eve")).get(f"/session/export?id={chat.id}").status_code == 404

    page.keyboard.press("Escape")
    expect(send.manage("Prune")).to_contain_text("notes")
    send.press("Prune the session", unchanged=read)
    assert len(list(chat.session.history())) == 1

    send.manage("Delete the session")
    before = read()
    send.press("Delete the session", unchanged=read)
    with pytest.raises(SessionNotFound):
        read()
    chat.run("slow", {"notes": []})
    assert (send.repeat().status_code, read().create_time > before.create_time) == (409, True)
