"""Tries an action of the console: in a browser, sent twice, forged, and sent by someone who may not."""

import functools

from playwright.sync_api import expect

from stepwell_observer.console import actions
from tests.console.web_client import field

SCRIPTED = {"Accept": "application/json"}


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


def stopped(chat, agent, state, input=None, **options):
    handle = chat.submit(agent, input or {"notes": []}, **options)
    assert handle.wait(60).state == state
    return handle


def show(page, chat):
    page.goto(f"/session?id={chat.id}")
