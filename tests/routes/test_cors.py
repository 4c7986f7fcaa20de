"""Which other sites' pages may call the API."""

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from stepwell._config.http import HttpSettings
from stepwell._serving.origins import OriginCheckMiddleware

EVERYONE = [{"allow_origins": ["*"]}, {"allow_origin_regex": ".*"}, {"allow_origin_regex": r"https://.*\.com"}]


async def show_cookie(scope, receive, send):
    await PlainTextResponse(Request(scope).headers.get("cookie", "no cookie"))(scope, receive, send)


async def ask(origin, http, method="POST", headers=None, *, cors=True, **options):
    app = OriginCheckMiddleware(show_cookie, HttpSettings(**http), cors=cors, **options)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1:8123") as client:
        return await client.request(method, "/", headers={"origin": origin, "cookie": "a=b", **(headers or {})})


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("https://app.example.com", 200),
        ("tauri://localhost", 200),
        ("https://pr-7.preview.example.com", 200),
        ("https://pr-7.preview.example.com.evil.test", 403),
        ("http://localhost:3000", 403),
        ("null", 403),
    ],
)
async def test_a_page_is_admitted_by_name_or_by_pattern(origin, status):
    cors = {
        "allow_origins": ["https://app.example.com", "tauri://localhost"],
        "allow_origin_regex": r"https://.*\.preview\.example\.com",
        "allow_credentials": True,
    }

    answer = await ask(origin, {"cors": cors})

    assert answer.status_code == status
    assert answer.headers.get("access-control-allow-origin") == (origin if status == 200 else None)
    assert (answer.text == "a=b") == ("access-control-allow-credentials" in answer.headers) == (status == 200)


@pytest.mark.parametrize(
    ("method", "header", "status"), [("POST", "X-Plan", 200), ("PUT", "x-plan", 400), ("POST", "x-b", 400)]
)
async def test_a_preflight_is_held_to_the_methods_and_headers(method, header, status):
    cors = {"allow_origins": ["https://a.test"], "allow_methods": ["post"], "allow_headers": ["x-plan"], "max_age": 5}
    asked = {"access-control-request-method": method, "access-control-request-headers": header}

    answer = await ask("https://a.test", {"cors": cors}, "OPTIONS", asked)

    assert (answer.status_code, answer.headers["access-control-max-age"]) == (status, "5")


async def test_the_sdks_headers_are_exposed_beside_the_projects():
    answer = await ask("https://a.test", {"cors": {"allow_origins": ["https://a.test"], "expose_headers": ["x-plan"]}})

    assert {"Content-Location", "x-plan"} <= set(answer.headers["access-control-expose-headers"].split(", "))


@pytest.mark.parametrize("cors", EVERYONE)
async def test_every_page_is_admitted_only_to_a_port_that_needs_a_credential_and_without_cookies(cors):
    http = {"cors": cors | {"allow_credentials": True}}

    unguarded, guarded = [await ask("https://evil.com", http, needs_credential=needs) for needs in (False, True)]

    assert (unguarded.status_code, "needs no credential" in unguarded.text) == (403, True)
    assert (guarded.text, guarded.headers["access-control-allow-origin"]) == ("no cookie", "https://evil.com")
    assert "access-control-allow-credentials" not in guarded.headers


async def test_no_setting_opens_another_host_name_or_the_console():
    http = {"cors": {"allow_origins": ["*"]}, "local_origins": True}

    rebound = await ask("http://evil.test", http, headers={"host": "evil.test"}, needs_credential=True)
    console = await ask("http://localhost:3000", http, cors=False, needs_credential=True)

    assert (rebound.status_code, console.status_code) == (403, 403)


async def test_local_origins_are_those_of_this_machine():
    local = ["http://localhost:5173", "https://localhost", "http://127.0.0.1:3000", "http://[::1]:3000"]
    others = ["http://localhost.evil.test", "http://127.0.0.1.evil.test", "http://10.0.0.7:3000"]

    statuses = [(await ask(origin, {"local_origins": True})).status_code for origin in local + others]

    assert statuses == [200] * len(local) + [403] * len(others)
