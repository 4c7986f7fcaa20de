"""Signing in with a JWT, behind a proxy that ends TLS and serves the console below a path."""

import json
import re
import time
import uuid
from pathlib import Path

import pytest
from playwright.sync_api import expect

from stepwell import Client
from stepwell_observer.console.cookies import CREDENTIAL
from tests.access.issuer import issuing
from tests.console.proxy import proxying
from tests.console.web_client import Tenant, link, words
from tests.support.probing import Chat, deploy

pytestmark = pytest.mark.slow

CONFIG = Path(__file__).parent / "agents/stepwell.toml"
PREFIX = "/ops/console"


@pytest.fixture(scope="module")
def issuer():
    with issuing() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, issuer):
    env = {"STEPWELL_AUTH__JWT": json.dumps(issuer.settings), "STEPWELL_HTTP__CONSOLE_PREFIX": PREFIX}
    with deploy(tmp_path_factory.mktemp("probes"), CONFIG, env, auth=True) as running:
        yield running


def test_a_proxy_may_leave_the_prefix_in_the_path(deployment):
    with Tenant(deployment) as tenant:
        assert "Nothing needs a person" in words(tenant.web.get(PREFIX))
        assert tenant.web.get(f"{PREFIX}/find").headers["location"] == f"{PREFIX}/"
        assert tenant.web.get(f"{PREFIX}/static/base.css").status_code == 200
        assert link(tenant.web.get(f"{PREFIX}/usage"), "Today") == f"{PREFIX}/usage?days=1"


def test_the_console_works_whole_behind_the_proxy(deployment, issuer, browser, tmp_path):
    tenant, faults = uuid.uuid4().hex, []
    token = issuer.token(tenant=tenant, sub="bea", role="admin")
    location = f"location {PREFIX}/ {{ proxy_pass {deployment.console}/; }}"
    with (
        proxying(tmp_path, location) as origin,
        browser.new_context(ignore_https_errors=True) as context,
        Client(deployment.address, token) as client,
    ):
        page, root = context.new_page(), f"{origin}{PREFIX}/"
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(root) or faults.append(sent.url))
        page.on("response", lambda got: got.status in (200, 303, 304, 401) or faults.append((got.status, got.url)))

        page.goto(f"{root}usage?days=1")
        for credential, outcome in [(issuer.token(exp=time.time() - 3600), "expired"), (token, "No usage today")]:
            page.get_by_label("API key or token").fill(credential)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(outcome)
        expect(page.get_by_title("Who is signed in")).to_have_text("bea")
        assert {(one["path"], one["secure"], one["httpOnly"]) for one in context.cookies()} == {(PREFIX, True, True)}

        # The run stays at its gate, so what the page shows of it has come through an open stream.
        chat = Chat(deployment)
        chat.hold("hold")
        page.goto(f"{root}playground?agent=desk&session={chat.id}")
        page.get_by_label("Message", exact=True).fill(json.dumps([[["echo", {"text": "a"}]], [["hold", {}]], "Over."]))
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#steps")).to_contain_text("echo")
        chat.release("hold")
        [run] = client.runs()
        assert client.run(run.id).wait(60).state == "SUCCEEDED"

        page.locator("#jump").fill(run.id[:8])
        page.keyboard.press("Enter")
        page.wait_for_url(f"{root}runs/{run.id}")
        page.locator("a.row", has_text="hold").click()
        expect(page.locator("#detail")).to_contain_text("let go")

        sections = page.get_by_label("Sections").locator("a").evaluate_all("links => links.map(link => link.href)")
        for address in {*sections, page.url, f"{root}session?id={chat.id}"}:
            text = context.request.get(address).text()
            own = re.findall(r'(?:href|src|action|data-\w+)="(/[^"]*)', text)
            assert own
            assert [one for one in own if not one.startswith(f"{PREFIX}/")] == [], address

        other_tab = context.new_page()
        other_tab.goto(root)
        for tab in (page, other_tab):
            tab.get_by_title("Who is signed in").click()
            tab.get_by_role("button", name="Sign out").click()
            tab.wait_for_url(f"{root}login")
        assert CREDENTIAL not in [one["name"] for one in context.cookies()]
    assert faults == []
