import asyncio
import json
import os
import sys

import pytest

from stepwell._wire.user_json import MAX_BYTES
from stepwell.errors import ConfigError
from stepwell.tools import tool
from tests.hosted.calling import kind_of
from tests.support.waiting import eventually


def table(name, **keys):
    return {name: {"python": f"shop_tools.py:{name}", **keys}}


async def test_the_hints_give_the_schema_and_the_types(hosting):
    tools = await hosting(tools=table("quote"))

    schema = await tools.schema("quote")
    result = await tools.call("quote", {"lines": [{"sku": "a", "count": 2}, {"sku": "b"}], "day": "2026-01-05"})

    assert schema["required"] == ["lines", "day"]
    assert schema["properties"]["day"] == {"type": "string", "format": "date", "description": "Of delivery."}
    assert (await tools.all())["quote"].spec.description == "Price an order."
    assert json.loads(result) == {"total": 15, "weekday": "Monday", "schema": "net"}
    assert "day" in str(await tools.failure("quote", {"lines": [], "day": "2026-02-30"}))


async def test_the_context_is_injected_hidden_and_cannot_be_given(hosting, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    tools = await hosting(tools=table("whoami"), env={"SHOP_REGION": "north"})

    assert (await tools.schema("whoami"))["properties"] == {}
    assert await tools.call("whoami") == "ann support e3b0c442 north"
    assert kind_of(await tools.failure("whoami", {"caller": {"user": "bob"}})) == "final"


async def test_the_config_overrides_the_decorator_and_a_bare_policy_hosts_nothing(hosting):
    tables = table("quote") | table("refund") | table("report", effect="write", rate="5/s") | {"other": {"retries": 1}}
    tools = await hosting(tools=tables)

    assert await tools.effects() == {"quote": "read", "refund": "write", "report": "write"}
    assert (await tools.all())["report"].policy.rate == (5, 1.0)


async def test_a_cancelled_call_waits_for_its_thread_and_gives_the_true_result(hosting):
    tools = await hosting(tools=table("stall") | table("refund"))
    module = sys.modules["shop_tools"]
    call = asyncio.create_task(tools.call("stall"))
    await eventually(module.entered.is_set)

    call.cancel()
    await tools.call("refund", {"order": 1})

    assert not call.done()
    module.released.set()
    assert await call == "done late"


@pytest.mark.parametrize(
    ("how", "kind"), [("busy", "retryable"), ("bug", "final"), ("cut", "unknown"), ("exit", "final")]
)
async def test_an_exception_becomes_a_failure(hosting, how, kind):
    tools = await hosting(tools=table("fail"))

    assert kind_of(await tools.failure("fail", {"how": how})) == kind


async def test_a_huge_result_is_cut_and_still_a_result(hosting):
    tools = await hosting(tools=table("report"))

    result = await tools.call("report", {"size": MAX_BYTES})

    assert len(result.encode()) <= MAX_BYTES
    assert result.endswith("é\n[The tool ran. Its result is cut here, at 16 MiB.]")


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (table("undecorated"), "decorate a function"),
        (table("absent"), "has no 'absent'"),
        (table("anything"), "cannot be passed by name"),
        (table("refund", effect="local"), 'cannot be "local"'),
        ({"a b": {"python": "shop_tools.py:refund"}}, "cannot name a tool"),
        ({"x": {"python": "absent.py:x"}}, "there is no file"),
    ],
)
async def test_a_function_that_cannot_be_hosted_stops_the_start(hosting, tables, message):
    with pytest.raises(ConfigError, match=message):
        await hosting(tools=tables)


def test_a_decorated_function_stays_a_function():
    assert tool(lambda: 7)() == 7
    with pytest.raises(ValueError, match="choose from"):
        tool(effect="local")
