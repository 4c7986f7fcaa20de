"""What several of the console's tests do, in a browser or with plain requests."""

from stepwell_observer.console.cookies import CREDENTIAL
from tests.console.web_client import field
from tests.support.probing import say


def paused(chat, tool, **arguments):
    handle = chat.submit("desk", say([[tool, arguments]], "Done."))
    assert handle.wait(60).state == "PAUSED"
    return handle


def form_of(web):
    inbox = web.get("/inbox")
    return {name: field(inbox, name) for name in ("token", "run", "call", "version")}


def answer(web, **fields):
    return web.post("/inbox", data=form_of(web) | fields)


def refresh(page):
    with page.expect_request(lambda sent: "x-refresh" in sent.headers):
        page.clock.fast_forward(30_000)


def sign_in(page, deployment, key):
    page.context.add_cookies([{"name": CREDENTIAL, "value": key, "url": deployment.console}])
