"""Each action of the console: in a browser, sent twice, forged, and sent by someone who may not."""

import functools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from stepwell.errors import CostBreakerOpen, RunNotFound, SessionNotFound
from stepwell_observer.console import actions
from tests.console.actions import paused, refresh, sign_in
from tests.console.web_client import field, link, words
from tests.support.probing import deploy, results, say
from tests.support.waiting import until

SCRIPTED = {"Accept": "application/json"}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("probes"), Path(__file__).parent / "repairs/stepwell.toml", auth=True) as one:
        yield one


class Sender:
    """Presses a form's button, and sends its request in the ways that must change nothing."""

    def __init__(self, page, tenant):
        self._page, self._tenant = page, tenant
        self._end_user = tenant.visit(tenant.new_key("caller", "eve"))
        self._token_of = functools.cache(lambda web: field(web.get("/login"), "token"))

    def press(self, name, *, within=None, unchanged, lesser=None):
        """`unchanged` reads what the action changes. `lesser` may not do it, and is by default another end user."""
        form = (within or self._scope()).get_by_role("button", name=name, exact=True)
        path, fields = form.evaluate(
            """button => [button.getAttribute("formaction") ?? button.form.getAttribute("action"),
                Object.fromEntries(new FormData(button.form, button))]"""
        )
        before, lesser = unchanged(), lesser or self._end_user
        assert self.post(path, fields, token="forged").status_code == 403
        refused = self.post(path, fields, lesser)
        assert refused.status_code in (403, 404) or "0 runs" in refused.text, refused.text
        assert unchanged() == before
        self.last = path, fields
        with self._page.expect_event("load"):
            form.dblclick()
        expect(self._page.locator("#toast")).to_have_class("notice good")

    def repeat(self):
        """As another observer would get it, which has not seen the first."""
        actions._outcomes.clear()
        return self.post(*self.last)

    def post(self, path, fields, web=None, token=None):
        web = web or self._tenant.web
        return web.post(path, data=fields | {"token": token or self._token_of(web)}, headers=SCRIPTED)

    def open(self, name, within=None):
        (within or self._page.locator("main")).get_by_role("link", name=name, exact=True).click()
        expect(self._page.get_by_role("dialog")).to_be_visible()
        return self._page.get_by_role("dialog")

    def manage(self, name):
        self._page.get_by_text("Manage", exact=True).click()
        return self.open(name)

    def _scope(self):
        return self._page.locator("dialog" if self._page.get_by_role("dialog").count() else "main")


@pytest.fixture
def send(page, tenant):
    return Sender(page, tenant)


def stopped(chat, agent, state, input=None, **options):
    handle = chat.submit(agent, input or {"notes": []}, **options)
    assert handle.wait(60).state == state
    return handle


def show(page, chat):
    page.goto(f"/session?id={chat.id}")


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


@pytest.mark.parametrize(
    ("scope", "on_limit", "state", "button"),
    [("user", "pause", "PAUSED", "Raise and go on"), ("session", "fail", "FAILED", "Raise and retry")],
)
def test_the_budget_that_stopped_a_run_is_raised_once(tenant, page, send, scope, on_limit, state, button):
    chat, client, approver = tenant.chat(), tenant.client, tenant.visit(tenant.new_key("approver"))
    id = {"user": "ann", "session": chat.id}[scope]
    client.set_budget(scope, id, tokens=5, on_limit=on_limit)
    handle = stopped(chat, "desk", state, say("Done."), user="ann")
    assert "Raise the budget" not in words(approver.get(f"/session?id={chat.id}"))
    show(page, chat)
    expect(send.open("Raise the budget")).to_contain_text("has spent 0 of 5 tokens")
    page.get_by_label("Limit in tokens").fill("1,000,000")
    send.press(button, unchanged=lambda: client.budget(scope, id), lesser=approver)
    chat.finish(handle)

    assert (send.repeat().status_code, client.budget(scope, id).tokens) == (200, 1_000_000)
    client.set_budget(scope, id, tokens=9)
    assert (send.repeat().status_code, client.budget(scope, id).tokens) == (409, 9)


def test_a_breaker_is_reset_and_a_budget_changed_and_cleared(tenant, page, send):
    client, caller = tenant.client, tenant.visit(tenant.new_key("caller"))
    tenant.chat().run("desk", say("word " * 20_000), user="ann")
    until(lambda: client.budget("user", "ann").breaker_close_time)
    with pytest.raises(CostBreakerOpen):
        client.submit("slow", {}, user="ann")
    assert not re.search("Reset the breaker|Change", words(caller.get("/budgets")))
    page.goto("/budgets")
    limits = {"unchanged": lambda: client.budget("user", "ann"), "lesser": caller}
    send.press("Reset the breaker", **limits)
    tenant.chat().run("slow", {}, user="ann")

    send.open("Change", page.get_by_role("row", name="ann")).get_by_label("Limit in dollars").fill("2.50")
    page.get_by_label("Counted").select_option("month")
    send.press("Change the budget", **limits)
    assert (client.budget("user", "ann").usd, client.budget("user", "ann").per) == (2.5, "MONTH")
    send.open("Change", page.get_by_role("row", name="ann"))
    send.press("Use the config's limits", **limits)
    assert client.budget("user", "ann").usd is None
    assert "this deployment serves: clerk" in words(tenant.web.get("/budgets?scope=agent&id=dsk"), 404)


def test_an_assistant_is_made_edited_set_back_and_deleted(tenant, page, send):
    def stored():
        return [(one.name, one.version, one.context) for one in tenant.client.assistants() if not one.system]

    page.goto("/assistants")
    dialog = send.open("New assistant")
    dialog.get_by_label("Name").fill("<i>Polite</i>")
    dialog.get_by_label("Context").fill('{"tone": "warm"}')
    dialog.get_by_label("Owner").fill("ann")
    send.press("Create the assistant", unchanged=stored)
    send.repeat()
    assert stored() == [("<i>Polite</i>", 1, {"tone": "warm"})]
    expect(page.get_by_role("heading", level=1)).to_contain_text("<i>Polite</i>")

    send.open("Edit").get_by_label("Context").fill('{"tone":"dry"}')
    send.press("Save as a new version", unchanged=stored)
    assert (send.repeat().status_code, stored()) == (200, [("<i>Polite</i>", 2, {"tone": "dry"})])
    send.press("Make current", unchanged=stored)
    assert stored() == [("<i>Polite</i>", 1, {"tone": "warm"})]
    send.open("Delete")
    send.press("Delete the assistant", unchanged=stored)
    assert stored() == []

    shared, eve = tenant.client.create_assistant("desk"), tenant.visit(tenant.new_key("caller", "eve"))
    assert not re.search("Edit|Delete", words(eve.get(f"/assistants/{shared.id}")))


def test_a_cron_is_made_edited_disabled_and_deleted(tenant, page, send):
    def stored():
        return [(one.schedule, one.enabled, one.input) for one in tenant.client.crons()]

    said = {"messages": [{"role": "user", "content": "Any news?"}]}
    page.goto("/crons")
    dialog = send.open("New cron")
    dialog.get_by_label("Schedule").fill("at nine")
    dialog.get_by_label("Message").first.fill("Any news?")
    dialog.get_by_role("button", name="Create the cron").click()
    expect(dialog.get_by_role("alert")).to_contain_text("at nine")
    dialog.get_by_label("Schedule").fill("0 9 29 2 *")
    dialog.get_by_text("More settings").click()
    dialog.get_by_label("User", exact=True).fill("ann")
    send.press("Create the cron", unchanged=stored)
    send.repeat()
    assert stored() == [("0 9 29 2 *", True, said)]

    send.open("Edit").get_by_label("Schedule").fill("0 8 29 2 *")
    send.press("Save the cron", unchanged=stored)
    edit = send.last
    send.press("Disable", unchanged=stored)
    assert stored() == [("0 8 29 2 *", False, said)]
    tenant.client.update_cron(page.url.rpartition("/")[2], schedule="0 7 29 2 *")
    send.last = edit
    assert send.repeat().status_code == 409
    page.goto("/crons")
    send.press("Enable", unchanged=stored)
    assert stored() == [("0 7 29 2 *", True, said)]
    page.get_by_role("link", name="0 7 29 2 *").click()
    send.open("Delete")
    send.press("Delete the cron", unchanged=stored)
    assert stored() == []


def test_the_store_is_browsed_searched_and_changed(tenant, page, send):
    def value():
        return (item := tenant.client.get_item(["notes", "ann"], "pet")) and item.value

    for number in range(26):
        tenant.client.put_item(["drinks", f"n{number:02}"], f"cup {number}", {"text": "tea"})
    page.goto("/store")
    dialog = send.open("New item")
    for label, text in (("Namespace", "notes.ann"), ("Key", "pet"), ("Value", '{"text": "cat"}')):
        dialog.get_by_label(label).first.fill(text)
    send.press("Store the item", unchanged=value)
    send.open("pet").get_by_label("Value").fill('{"text": "cat cat cat"}')
    send.press("Store the item", unchanged=value)
    assert (send.repeat().status_code, value()) == (200, {"text": "cat cat cat"})
    tenant.client.put_item(["notes", "ann"], "pet", {"text": "cat cat"})
    assert (send.repeat().status_code, value()) == (409, {"text": "cat cat"})

    drinks = tenant.web.get("/store?namespace=drinks")
    assert not re.search("cup 25|n25", words(drinks))
    assert "cup 25" in words(tenant.web.get(link(drinks, "More →")))
    assert "n25" in words(tenant.web.get(link(drinks, "More namespaces")))
    assert re.search("Score.* pet .* cup", words(tenant.web.get("/store?query=cat+cat")))

    send.open("Delete")
    send.press("Delete the item", unchanged=value)
    assert value() is None
    caller = tenant.visit(tenant.new_key("caller"))
    assert "/store/index" not in caller.get("/store").text
    send.open("Index")
    send.press("Index the items", unchanged=value, lesser=caller)


def test_versions_are_for_admins(tenant):
    stopped(tenant.chat(), "fragile", "FAILED")
    admin = tenant.visit(tenant.new_key("admin"))
    assert re.search(r"fragile \S+ Current 0 1 100.0%", words(admin.get("/versions?agent=fragile")))
    assert "needs the role admin" in words(tenant.visit(tenant.new_key("approver")).get("/versions"), 403)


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
