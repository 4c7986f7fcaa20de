"""What all pages share, and the pages of tools, usage and the ring."""

import re

from playwright.sync_api import expect

from tests.console.web_client import link, words
from tests.support.probing import say
from tests.support.waiting import until

MARKUP = '"><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}&amp;'


def test_text_stays_text_and_every_page_fits_a_narrow_window(tenant, page):
    chat, text = tenant.chat(MARKUP), MARKUP + "w" * 300
    handle = chat.submit("desk", say([["echo", {"text": text}]], [["pay", {"cents": 1, "to": text}]]), user=MARKUP)
    assert handle.wait(60).state == "PAUSED"
    chat.session.set_attributes({MARKUP: MARKUP})
    until(lambda: "img" in tenant.web.get("/usage?by=user").text)
    page.set_viewport_size({"width": 360, "height": 700})

    session = link(tenant.web.get("/sessions"), "<bdi>")
    for path in [
        "/",
        "/runs",
        "/sessions",
        session,
        f"/runs/{handle.id}",
        "/inbox",
        "/usage?by=user",
        f"/find?id=x{MARKUP}",
    ]:
        page.goto(path)
        assert MARKUP.removesuffix("&amp;") in page.locator("main").text_content(), path
        assert page.locator("main img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_a_phone_shows_the_counts_and_reaches_every_section(tenant, page):
    run = tenant.chat().run("desk", say("Hello."))
    page.set_viewport_size({"width": 360, "height": 700})
    for path, cell in [("/runs", "td[data-label=Tokens]"), (f"/runs/{run.id}", ".row.run .tokens")]:
        page.goto(path)
        expect(page.locator(cell)).to_have_text(str(run.usage.total_tokens))
        page.locator(cell).scroll_into_view_if_needed()
        expect(page.locator(cell)).to_be_in_viewport(ratio=0.9)

    page.get_by_text("More", exact=True).click()
    links = page.get_by_label("Sections").get_by_role("link").all()
    assert len(links) == 13
    for one in links:
        expect(one).to_be_in_viewport(ratio=1)


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    light, dark = "rgb(247, 247, 245)", "rgb(16, 19, 20)"
    page.goto("/ring")
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Switch between light and dark").click()
    page.goto("/tools")
    expect(page.locator("body")).to_have_css("background-color", light)


def test_tools_usage_and_the_ring_show_what_a_run_did(tenant):
    run = tenant.chat().run("desk", say([["broken", {}]], "Sorry."))

    tools = words(tenant.web.get("/tools"))
    assert re.search("broken Open calls are refused; .* 1 0 of 3 0", tools)
    assert "weigh read python Weigh a <b>parcel</b>." in tools
    until(lambda: "Model calls 2 Tool calls 1" in words(tenant.web.get("/usage")))
    assert f", desk: {run.usage.total_tokens} " in words(tenant.web.get("/usage"))
    assert f", scripted: ${run.usage.usd:.4f}" in words(tenant.web.get("/usage?by=model&measure=cost&days=90"))
    assert re.search(r"scheduler-0 \S+ Serving 256 .* belongs to scheduler-0", words(tenant.web.get("/ring?session=s")))


def test_a_bad_address_gets_a_page_that_names_the_mistake(tenant):
    run = tenant.chat().run("thinker", say())
    for path, status, cause in [
        ("/nowhere", 404, "Nothing is here"),
        ("/runs/7", 404, "a run's id is a UUID"),
        (f"/runs/{run.id}/step?id=7", 404, "has no step '7'"),
        (f"/runs/{run.id}?page=x", 400, "write a whole number"),
        ("/session?id=gone", 404, "may have been deleted"),
        ("/runs?state=done", 400, "choose from: queued"),
        ("/runs?since=today", 400, "write a time as"),
        ("/runs?page=x", 400, "token"),
        ("/usage?days=0", 400, "such as 1 for today"),
        ("/usage?since=May", 400, "write a day as"),
        ("/runs?stalled=1", 400, "a queued or a running run"),
    ]:
        response = tenant.web.get(path)
        assert cause in words(response, status), path
        assert response.headers["content-security-policy"].startswith("default-src 'none'")
