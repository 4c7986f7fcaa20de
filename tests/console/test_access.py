"""Signing in and out, roles, and requests that another site has made."""

from playwright.sync_api import expect

from stepwell_observer.console.cookies import CREDENTIAL
from tests.console.actions import answer, paused
from tests.console.web_client import field, link, listed_runs, words

PAGES = ["/", "/runs", "/sessions", "/inbox", "/tools", "/usage", "/ring"]


def test_a_visitor_signs_in_and_out(deployment, tenant, page):
    page.context.clear_cookies()
    page.goto("/usage?days=7")
    for key, outcome in [("sw_wrong", "not an API key"), (f" Bearer {tenant.key} ", "No usage in these 7 days")]:
        page.get_by_label("API key or token").fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(outcome)
    [cookie] = [cookie for cookie in page.context.cookies() if cookie["name"] == CREDENTIAL]
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert tenant.key not in page.content()

    # A data URL is another site, so its link comes without the cookie.
    page.goto(f"data:text/html,<a href='{deployment.console}/inbox'>a link in a chat</a>")
    page.get_by_role("link").click()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()

    page.get_by_title("Who is signed in").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key or token")).to_be_visible()
    assert page.goto("/").status == 401


def test_without_a_credential_nothing_is_shown_or_done(tenant):
    chat = tenant.chat()
    handle = paused(chat, "pay", cents=1)
    call, stranger = field(tenant.web.get("/inbox"), "call"), tenant.visit()
    run, session = f"/runs/{handle.id}", f"?id={chat.id}"

    for path in [*PAGES, run, f"{run}/step", f"{run}/step.json", f"/session{session}", f"/session.json{session}"]:
        assert "API key or token" in words(stranger.get(path), 401)
    form = {"token": field(stranger.get("/"), "token"), "run": handle.id, "call": call, "verdict": "approve"}
    assert stranger.post("/inbox", data=form).status_code == 401
    assert handle.get().state == "PAUSED"


def test_a_visitor_has_its_own_tenant_user_and_role(deployment, tenant):
    handle = paused(tenant.chat(), "pay", cents=1)
    for outsider in (tenant.visit(deployment.api_key), tenant.visit(tenant.new_key("caller", "ann"))):
        assert listed_runs(outsider.get("/")) == listed_runs(outsider.get("/runs")) == []
        assert "No run or session has this id" in words(outsider.get(f"/find?id={handle.id[:8]}"), 404)
        assert "Nothing is here" in words(outsider.get(f"/runs/{handle.id}"), 404)

    caller = tenant.visit(tenant.new_key("caller"))
    assert [caller.get(path).status_code for path in PAGES] == [200] * len(PAGES)
    assert "Only an operator sees the ring" in words(caller.get("/ring"))
    assert "needs the role approver" in words(answer(caller, verdict="approve"), 403)
    assert answer(tenant.visit(tenant.new_key("approver", "bea")), verdict="approve").status_code == 200
    assert handle.wait(60).state == "SUCCEEDED"
    assert "bea approved pay" in words(caller.get(f"/runs/{handle.id}"))


def test_each_page_says_who_is_signed_in_and_signing_out_can_be_repeated(tenant):
    web = tenant.visit(key := tenant.new_key("approver", "bea"))
    assert f"User bea Role approver Tenant {tenant.name} Key {key.split('_')[1]}" in words(web.get("/nowhere"), 404)
    assert "User ann Role end user" in words(tenant.visit(tenant.new_key("caller", "ann")).get("/"))

    form = {"token": field(web.get("/"), "token")}
    assert "Max-Age=0" in web.post("/logout", data=form).headers["set-cookie"]
    web.cookies.delete(CREDENTIAL)
    again = web.post("/logout", data=form)
    assert (again.status_code, again.headers["location"], "set-cookie" in again.headers) == (303, "/login", False)


def test_a_proxy_can_name_the_prefix_but_no_other_site(tenant):
    for prefix, location in [("/ops/", "/ops/"), ("//example.invalid", "/"), ('/a"b', "/")]:
        assert tenant.web.get("/find", headers={"X-Forwarded-Prefix": prefix}).headers["location"] == location


def test_a_post_needs_the_token_of_its_own_page(tenant):
    handle = paused(tenant.chat(), "pay", cents=1)
    anothers = field(tenant.visit(tenant.key).get("/inbox"), "token")

    for token in ("", anothers, "é"):
        assert "not the console's own" in words(answer(tenant.web, verdict="approve", token=token), 403)
        for path in ("/login", "/logout"):
            assert tenant.web.post(path, data={"token": token, "credential": tenant.key}).status_code == 403
    assert handle.get().state == "PAUSED"


def test_signing_in_leads_only_to_the_console_and_is_secure_behind_https(tenant):
    def sign_in(next, credential=tenant.key, **options):
        web = tenant.visit()
        form = {"token": field(web.get("/login"), "token"), "credential": credential, "next": next}
        return web.post("/login", data=form, **options)

    for elsewhere in ("//example.invalid", "/\\example.invalid", "/\t/example.invalid", "https://example.invalid"):
        assert sign_in(elsewhere).headers["location"] == "/"
    assert "Secure" not in sign_in("/").headers["set-cookie"]
    assert "Secure" in sign_in("/", headers={"X-Forwarded-Proto": "https"}).headers["set-cookie"]
    for malformed in ("two words", "clé", "k" * 5000):
        assert "paste it again" in words(sign_in("/", malformed), 401)


def test_an_end_user_is_offered_only_the_usage_that_it_may_list(tenant):
    for web, offered in ((tenant.web, 4), (tenant.visit(tenant.new_key("caller", "ann")), 2)):
        links = filter(None, (link(web.get("/usage"), f"{by}<") for by in ("Agent", "Model", "User", "Tool")))
        assert [web.get(one).status_code for one in links] == [200] * offered
