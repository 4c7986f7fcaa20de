"""The page of `examples/chat`, and the guide's, on the real hook in a real browser."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.conftest import browser  # noqa: F401
from tests.docs.pages import ROOT, snippet
from tests.support.deployments import ForkedDeployment

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).with_name("project")
MODULES = ROOT / ".tools/chat/node_modules"
ORDER_7 = "Order 7 is a copper kettle, for $49. Its parcel is at the depot, and due on Friday."
REFUNDED = "I have refunded $24 for order 5. It should reach you in three days."


@pytest.fixture(scope="module")
def hold_file(tmp_path_factory):
    return tmp_path_factory.mktemp("model") / "hold"


@pytest.fixture(scope="module")
def stepwell(hold_file):
    subprocess.run([ROOT / "scripts/install.sh", "chat"], check=True)
    env = {
        "STEPWELL_MODEL": f"{PROJECT}/holding_model.py:model",
        "STEPWELL_AGENTS__BOSS__GRAPH": f"{PROJECT}/front_end_graphs.py:chat",
        "STEPWELL_SCHEDULER__LEASE": "3s",
        "HOLD": str(hold_file),
    }
    with ForkedDeployment(ROOT / "examples/chat/stepwell.toml", env=env) as deployment:
        yield deployment


@pytest.fixture
def hold(hold_file):
    hold_file.touch()
    yield hold_file
    hold_file.unlink(missing_ok=True)


@pytest.fixture
def page(browser, stepwell):  # noqa: F811
    """A script's error, or a request to another site, fails the test."""
    faults = []
    with browser.new_context(base_url=stepwell.http) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(stepwell.http) or faults.append(sent.url))
        yield page
    assert faults == []


def send(page, text):
    page.get_by_role("textbox").fill(text)
    page.keyboard.press("Enter")


def ends_with(page, texts):
    expect(page.locator(".message")).to_have_text(texts)
    expect(page.get_by_role("log")).to_have_attribute("aria-busy", "false")
    expect(page.locator(".message")).to_have_text(texts)
    expect(page.get_by_role("alert")).to_have_count(0)


def begin_an_answer(page):
    page.goto("/")
    send(page, "Where is order 7?")
    expect(page.locator(".message.ai")).to_have_text(["Order 7 is"])


def test_a_scheduler_dies_in_mid_answer_and_the_page_ends_with_the_text_once(page, stepwell, hold):
    begin_an_answer(page)

    stepwell.kill("scheduler")
    hold.unlink()

    ends_with(page, ["Where is order 7?", ORDER_7])


def test_a_page_rejoins_an_answer_and_then_an_approval(page, hold):
    begin_an_answer(page)
    page.reload()
    expect(page.locator(".message.ai")).to_have_text(["Order 7 is"])
    hold.unlink()
    ends_with(page, first := ["Where is order 7?", ORDER_7])

    page.reload()
    ends_with(page, first)
    send(page, "Refund <b>order</b> 5")
    expect(page.get_by_label("Approval")).to_contain_text("dollars: 24")
    page.reload()
    page.get_by_role("button", name="Approve").click()

    ends_with(page, [*first, "Refund <b>order</b> 5", REFUNDED])
    expect(page.locator(".call.success")).to_have_count(3)
    expect(page.get_by_label("Approval")).to_have_count(0)


def test_a_stopped_answer_leaves_the_page_and_a_refund_can_be_rejected(page, stepwell, hold):
    begin_an_answer(page)
    page.get_by_role("button", name="Stop").click()
    ends_with(page, ["Where is order 7?"])
    hold.unlink()

    send(page, "Refund order 5")
    page.get_by_role("button", name="Reject").click()

    ends_with(page, ["Where is order 7?", "Refund order 5", "I have not refunded anything."])


def test_the_guides_page_approves_and_shows_a_subagent(page, stepwell, tmp_path):
    chat = snippet("docs/guides/front-ends.md", "function Chat").local({"http://127.0.0.1:8123": stepwell.http})
    chat = chat.replace('"shop"', "location.hash.slice(1)").replace("</form>", "<Subagents stream={stream} /></form>")
    options = {"config": {"configurable": {"gate": str(gate := tmp_path / "gate")}}}
    chat = chat.replace("}] });", f"}}] }}, {json.dumps(options)});")
    source = chat + snippet("docs/guides/front-ends.md", "function Subagents")
    command = [MODULES / ".bin/esbuild", "--bundle", "--loader=jsx", "--jsx=automatic"]
    env = {"NODE_PATH": str(MODULES), "PATH": f"{os.environ['PATH']}:{ROOT / '.tools/node/bin'}"}
    script = subprocess.run(command, input=source, cwd=tmp_path, env=env, capture_output=True, text=True, check=True)
    page.route("**/dist/chat.js", lambda route: route.fulfill(body=script.stdout, content_type="text/javascript"))

    page.goto("/#shop")
    send(page, "Refund order 5")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("p").last).to_have_text(REFUNDED)

    page.goto("/?again#boss")
    send(page, "delegate count")
    expect(page.locator("aside")).to_have_text("counter is running: one")
    gate.touch()
    expect(page.locator("aside")).to_have_text("counter is complete: one two three")


def test_the_examples_command_builds_the_page_and_starts_stepwell():
    command = shlex.split(snippet("examples/chat/README.md", "make chat"))

    steps = subprocess.run([*command, "--dry-run"], cwd=ROOT, capture_output=True, text=True, check=True).stdout

    assert steps.index("scripts/install.sh chat") < steps.index("cd examples/chat && ../../.venv/bin/stepwell dev")
