import itertools
import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from stepwell._config import load_settings
from stepwell._wire.user_json import MAX_BYTES
from stepwell.errors import ConfigError
from tests.hosted.calling import kind_of
from tests.hosted.web import Site
from tests.support.ports import refusing_address


@pytest.fixture
def endpoint(hosting, site):
    async def start(path="/", base=site.url, **http):
        return await hosting(tools={"api": {"description": "An API.", "http": {"url": base + path, **http}}})

    return start


async def test_arguments_fill_the_url_and_the_rest_are_the_body(endpoint, site):
    tools = await endpoint("/orders/{id}/refunds")

    assert await tools.call("api", {"id": 7, "amount": 2.5}) == "ok"

    (request,) = site.requests
    assert (request.method, request.target, json.loads(request.body)) == ("POST", "/orders/7/refunds", {"amount": 2.5})
    assert request.headers["idempotency-key"] == "key-1"
    assert (await tools.schema("api"))["required"] == ["id"]


async def test_arguments_stay_data(endpoint, site):
    tools = await endpoint("/files/{name}?shop=1&q={query}", method="get")

    await tools.call("api", {"name": "a/b?c#d\r\nX: {query}", "query": "&shop=2", "tag": ["é", True], "none": None})
    refused = [{"name": name, "query": ""} for name in ("..", ".", "", "a/../b", "..\\b")]
    for arguments in [*refused, {"name": "a", "query": "", "shop": 2}]:
        assert kind_of(await tools.failure("api", arguments)) == "final"

    assert [request.target for request in site.requests] == [
        "/files/a%2Fb%3Fc%23d%0D%0AX%3A%20%7Bquery%7D?shop=1&q=%26shop%3D2&tag=%C3%A9&tag=true"
    ]


async def test_headers_come_from_the_environment_and_the_caller(endpoint, site, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "gateway-key")
    headers = {"X-Key": "${env.SHOP_KEY}", "Authorization": "Bearer ${secrets.TOKEN}", "X-User": "${tenant}/${user}"}
    tools = await endpoint(headers=headers)
    site.replies = [(401, {"set-cookie": "who=ann"}, b"bad key gateway-key")]

    refusal = await tools.failure("api", secrets={"TOKEN": "anns"})
    await tools.call("api", user="bob\né", secrets={"TOKEN": "${env.SHOP_KEY}"})

    assert str(refusal) == "the server answered HTTP 401: bad key [secret]"
    assert [[request.headers[name] for name in [*headers, "cookie"]] for request in site.requests] == [
        ["gateway-key", "Bearer anns", "acme/ann", None],
        ["gateway-key", "Bearer ${env.SHOP_KEY}", "acme/bob%0A%C3%A9", None],
    ]
    assert "needs the secret 'TOKEN'" in str(await tools.failure("api"))
    assert "line break" in str(await tools.failure("api", secrets={"TOKEN": "a\r\nX-Key: b"}))
    assert len(site.requests) == 2


async def test_a_failure_says_whether_the_call_may_have_taken_effect(endpoint, site):
    tools = await endpoint()
    kinds = {400: "final", 404: "final", 429: "retryable", 503: "retryable", 500: "unknown", 504: "unknown"}
    site.replies = [*((status, {}, b"") for status in kinds), None, (200, {"content-length": "9"}, b"half")]

    seen = [kind_of(await tools.failure("api")) for _ in range(len(site.replies))]

    assert seen == [*kinds.values(), "unknown", "unknown"]
    with refusing_address() as address:
        assert kind_of(await (await endpoint(base=f"http://{address}")).failure("api")) == "retryable"


async def test_retry_after_is_read_in_both_forms(endpoint, site):
    tools = await endpoint()
    in_an_hour = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    site.replies = [(429, {"retry-after": value}, b"") for value in ("7", in_an_hour, "soon")]

    assert [(await tools.failure("api")).retry_after for _ in range(3)] == [7, pytest.approx(3600, abs=120), 0]


async def test_a_redirect_is_followed_only_within_the_host(endpoint, site):
    tools = await endpoint(method="GET")
    with Site() as other:
        site.replies = [(302, {"location": "/moved"}, b""), (200, {}, b"here"), (302, {"location": other.url}, b"")]

        assert await tools.call("api") == "here"
        assert "may not reach" in str(await tools.failure("api"))
        assert other.requests == []
    site.replies = [(302, {"location": "/"}, b"")] * 6
    assert "more than 5 times" in str(await tools.failure("api"))


async def test_a_redirected_write_is_never_taken_for_one_that_failed(endpoint, site):
    tools = await endpoint()
    site.replies = [(status, {"location": "/orders/7"}, b"") for status in (303, 302, 307)]

    assert await tools.call("api") == f"Done. The result is at {site.url}/orders/7"
    assert kind_of(await tools.failure("api")) == "unknown"
    assert await tools.call("api", {"a": 1}) == "ok"
    assert (site.requests[-1].target, json.loads(site.requests[-1].body)) == ("/orders/7", {"a": 1})


async def test_an_overlong_response_is_cut_without_being_read_to_its_end(endpoint, site):
    tools = await endpoint()
    chunks = itertools.repeat(b"x" * 2**20, 200)
    site.replies = [(200, {}, chunks)]

    result = await tools.call("api")

    assert len(result) == MAX_BYTES
    assert result.endswith("cut here, at 16 MiB.]")
    assert next(chunks, None)


async def test_a_missing_variable_stops_the_start(endpoint):
    with pytest.raises(ConfigError, match="the variable NO_SUCH_KEY is not set"):
        await endpoint(headers={"X-Key": "${env.NO_SUCH_KEY}"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('tools.a = {description = "d", http.url = "http://{shop}.test/"}', "not in the host"),
        ('tools.a = {description = "d", http.url = "shop.test"}', "a whole URL"),
        ('tools.a = {description = "d", http.url = "http://u:p@shop.test"}', "put them in `headers`"),
        ('tools.a = {description = "d", http = {url = "http://shop.test", heders = {}}}', "did you mean 'headers'"),
        ('tools.a = {description = "d", http = {url = "http://shop.test", headers.Host = "b"}}', "not a header"),
        ('tools.a.http.url = "http://shop.test"', "needs a description"),
        ('tools.a = {python = "a.py:a", provider.address = "shop.test:1"}', "only one of"),
        ('mcp.a = {url = "http://shop.test", headers.A = "${TOKEN}"}', "a reference is one of"),
        ('mcp.a = {command = ["a"], env.A = "${secrets.A}"}', "serves every caller"),
        ("mcp.a.trusted = true", "either a command or a url"),
        ('providers.a.address = "http://shop.test"', "write HOST:PORT"),
    ],
)
def test_a_wrong_source_is_explained(tmp_path, text, message):
    (tmp_path / "stepwell.toml").write_text(text)

    with pytest.raises(ConfigError, match=message):
        load_settings(tmp_path / "stepwell.toml")
