import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from stepwell_observer.console.cookies import CREDENTIAL
from tests.console.web_client import Tenant
from tests.support.probing import deploy


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, deployment_class):
    config = Path(__file__).parent / "agents/stepwell.toml"
    with deploy(tmp_path_factory.mktemp("probes"), config, auth=True, using=deployment_class) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright holds this thread's event loop while it lives."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert program, "PATH has no Chromium; scripts/install.sh chromium installs it"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def tenant(deployment):
    with Tenant(deployment) as tenant:
        yield tenant


@pytest.fixture
def page(browser, deployment, tenant):
    """Signed in. A script's error, a breach of the content policy or a request to another site fails the test."""
    faults = []
    with browser.new_context(base_url=deployment.console, viewport={"width": 1400, "height": 900}) as context:
        context.add_cookies([{"name": CREDENTIAL, "value": tenant.key, "url": deployment.console}])
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(deployment.console) or faults.append(sent.url))
        yield page
    assert faults == []
