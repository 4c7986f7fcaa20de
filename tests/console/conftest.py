import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.actions import sign_in
from tests.console.web_client import Tenant
from tests.support.probing import deploy

# Chromium would start processes for its address bar and for pages to come. This list takes the place of Playwright's.
_UNUSED = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,RenderDocument,"
    "SpareRendererForSitePerProcess,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,"
    "HttpsFirstBalancedModeAutoEnable,LensOverlay,MediaRouter,PaintHolding,ThirdPartyStoragePartitioning,Translate,"
    "AvoidCorsURLLoaderRestartOnRedirect,OptimizationHints"
)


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
        flags = ["--disable-gpu", "--disable-software-rasterizer", "--disable-quic", f"--disable-features={_UNUSED}"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def tenant(deployment):
    with Tenant(deployment) as tenant:
        yield tenant


@pytest.fixture(scope="module")
def tab(browser, deployment):
    """A module's tests share it, since a new one costs more than most of them. It comes with its list of faults."""
    faults = []
    with browser.new_context(base_url=deployment.console) as context:
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(deployment.console) or faults.append(sent.url))
        yield page, faults


@pytest.fixture
def page(tab, deployment, tenant):
    """Signed in. A script's error, a breach of the content policy or a request to another site fails the test."""
    page, faults = tab
    faults.clear()
    page.set_viewport_size({"width": 1400, "height": 900})
    page.emulate_media(color_scheme="light", reduced_motion="reduce")
    sign_in(page, deployment, tenant.key)
    yield page
    page.unroute_all()
    page.context.set_offline(False)
    # This file has the console's origin, and no script that could write to the storage again.
    page.goto("/static/icon.svg")
    page.evaluate("localStorage.clear(), sessionStorage.clear()")
    page.context.clear_cookies()
    assert faults == []
