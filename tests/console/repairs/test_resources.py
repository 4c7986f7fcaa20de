"""Budgets, assistants, crons, the store and versions in the console."""

import re

import pytest
from playwright.sync_api import expect

from stepwell.errors import CostBreakerOpen
from tests.console.repairs.sending import show, stopped
from tests.console.web_client import link, words
from tests.support.probing import say
from tests.support.waiting import until

pytestmark = pytest.mark.slow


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
