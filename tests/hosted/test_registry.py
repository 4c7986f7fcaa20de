import json

import pytest
import redis

from stepwell.errors import InvalidArgument
from stepwell_toolgateway.hosted import registry
from tests.hosted.provider import providing

HTTP = {"description": "An API.", "http": {"url": "http://shop.test/"}}


@pytest.mark.parametrize("mode", ["standalone", "cluster"])
async def test_every_replica_sees_a_change_at_once_and_no_other_tenant_does(hosting, site, request, mode):
    url = request.getfixturevalue(f"{mode}_url")
    one, other = await hosting(redis_url=url), await hosting(redis_url=url)
    assert await other.effects() == {}

    for path, effect in (("/old", "write"), ("/new", "read")):
        await one.register("api", description="An API.", http={"url": site.url + path}, effect=effect, rate="5/s")
        await other.call("api")
        assert await other.effects() == {"api": effect}

    assert [request.target for request in site.requests] == ["/old", "/new"]
    assert (await other.all())["api"].registered
    assert await other.all("globex") == {}
    with redis.Redis.from_url(url) as client:
        assert client.keys("*registry*")
        for _ in range(2):
            await one.catalog.unregister("acme", "api")
        assert await other.effects() == {}
        assert client.keys("*registry*") == []


async def test_a_provider_describes_the_tool_that_is_registered(hosting):
    tools = await hosting()
    async with providing() as address:
        spec = await tools.register("balance", provider={"address": address})

        assert (spec.description, spec.source) == ("Owed.", "provider")
        assert await (await hosting()).call("balance") == "balance ann key-1 None"
        with pytest.raises(InvalidArgument, match="it lists: balance, charge"):
            await tools.register("balanse", provider={"address": address})


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"python": "shop_tools.py:refund"}, "cannot name Python code"),
        ({"command": ["true"]}, "cannot name Python code"),
        (HTTP | {"repair_model": "models.py:small"}, "cannot name Python code"),
        (HTTP | {"http": {"url": "http://shop.test", "headers": {"A": "${env.PATH}"}}}, "cannot read the environment"),
        ({"provider": {"address": "shop.test:1", "headers": {"A": "${env.PATH}"}}}, "cannot read the environment"),
        (HTTP | {"parameters": {"properties": {"a": {"type": "text"}}}}, "schema is invalid"),
        (HTTP | {"parameters": {"properties": []}}, "must be a table"),
        (HTTP | {"efect": "read"}, "efect: .* no such key"),
        (HTTP | {"fallback_tool": "api"}, "in a circle"),
        ({"effect": "read"}, "no source"),
        ([], "must be a JSON object"),
    ],
)
async def test_a_definition_is_refused(hosting, definition, message):
    tools = await hosting()

    with pytest.raises(InvalidArgument, match=message):
        await tools.catalog.register("acme", "api", json.dumps(definition))
    assert await tools.all() == {}


async def test_a_schema_cannot_refer_outside_itself(hosting, site, tmp_path):
    tools = await hosting()
    (tmp_path / "schema.json").write_text("{}")

    for place in (site.url, (tmp_path / "schema.json").as_uri()):
        with pytest.raises(InvalidArgument, match="schema is invalid"):
            await tools.register("api", **HTTP, parameters={"properties": {"a": {"$ref": place}}})
    assert site.requests == []


async def test_the_config_keeps_its_tools_and_its_policies(hosting):
    tools = await hosting(tools={"fixed": HTTP, "api": {"approval": True}})

    with pytest.raises(InvalidArgument, match="comes from the config"):
        await tools.register("fixed", **HTTP)
    with pytest.raises(InvalidArgument, match="comes from the config"):
        await tools.catalog.unregister("acme", "fixed")
    with pytest.raises(InvalidArgument, match="leave out approval"):
        await tools.register("api", **HTTP, approval=False)
    await tools.register("api", **HTTP)
    assert (await tools.all())["api"].policy.approval


async def test_a_tenant_has_a_bounded_number_of_tools(hosting, monkeypatch):
    monkeypatch.setattr(registry, "MAX_TOOLS", 2)
    tools = await hosting()
    for name in ("a", "b", "b"):
        await tools.register(name, **HTTP)

    with pytest.raises(InvalidArgument, match="the limit"):
        await tools.register("c", **HTTP)
