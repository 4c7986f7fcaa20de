import httpx
import pytest
from starlette.responses import PlainTextResponse

from stepwell._config import Settings
from stepwell._serving.host import Host

HTTP = {"hosts": ["Agents.Example.com"], "cors_origins": ["https://App.example.com:443/"]}
APP = {"origin": "https://app.example.com"}
PREFLIGHT = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}


async def answers(requests, http=HTTP, method="POST", **options):
    async def setup(host):
        host.serve_http(PlainTextResponse("hello"), **options)

    async with (
        Host(Settings(http=http), "127.0.0.1", 0).running(setup) as host,
        httpx.AsyncClient(base_url=f"http://{host.http_address}", verify=False, trust_env=False) as client,
    ):
        return [await client.request(method, "/", headers=headers) for headers in requests]


async def test_a_port_answers_to_its_own_names_and_pages():
    good = [
        *({"host": name} for name in ("localhost:8123", "LOCALHOST.", "[::1]:8123", "10.0.0.7", "agents.example.com")),
        {"host": "localhost:8123", "origin": "http://localhost:8123"},
        {"origin": "https://agents.example.com"},
        {"origin": "null", "sec-fetch-site": "same-origin"},
    ]

    assert [answer.text for answer in await answers(good)] == ["hello"] * len(good)


async def test_a_port_refuses_other_names_and_other_sites_pages():
    bad = [
        *({"host": name} for name in ("evil.test", "localhost.evil.test", "127.0.0.1.evil.test:80", "")),
        {"host": "evil.test", "origin": "http://evil.test", "sec-fetch-site": "same-origin"},
        {"host": "localhost:8123", "origin": "http://localhost:3000"},
        *({"origin": origin} for origin in ("https://evil.test", "null", "", "http://agents.example.com")),
        APP,
    ]

    refusals = await answers(bad)

    assert [answer.status_code for answer in refusals] == [403] * len(bad)
    assert "add it to http.hosts" in refusals[0].text


async def test_cors_opens_the_api_to_the_listed_origins_alone():
    (asked,) = await answers([APP | PREFLIGHT], method="OPTIONS", cors=True)
    listed, other = await answers([APP, {"origin": "https://evil.test"}], cors=True)
    (by_default,) = await answers([APP], http={}, cors=True)

    for answer in (asked, listed):
        assert answer.headers["access-control-allow-origin"] == APP["origin"]
        assert "access-control-allow-credentials" not in answer.headers
    assert [answer.status_code for answer in (asked, listed, other, by_default)] == [200, 200, 403, 403]


@pytest.mark.parametrize(("headers", "status"), [({}, 200), ({"host": "evil.test"}, 403), (APP, 403)])
def test_the_metrics_port_checks_too(stepwell, headers, status):
    assert httpx.get(stepwell.processes("state")[0]["metrics"], headers=headers, trust_env=False).status_code == status
