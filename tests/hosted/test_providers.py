import pytest

from tests.hosted.calling import kind_of
from tests.hosted.provider import providing
from tests.support.redis import free_port
from tests.support.waiting import eventually


@pytest.fixture
async def address():
    async with providing() as address:
        yield address


async def test_a_providers_tools_are_hosted_and_its_effects_count_only_if_it_is_trusted(hosting, address):
    tools = await hosting(
        providers={
            "a": {"address": address, "trusted": True, "headers": {"Authorization": "${secrets.TOKEN}"}},
            "b": {"address": address, "tools": ["balance"]},
        },
        tools={"charge": {"provider": {"address": address}, "effect": "idempotent"}},
    )

    assert await tools.effects() == {
        "a_balance": "read",
        "a_charge": "write",
        "b_balance": "write",
        "charge": "idempotent",
    }
    assert await tools.call("a_balance", secrets={"TOKEN": "anns"}) == "balance ann key-1 anns"
    assert await tools.call("charge", secrets={"TOKEN": "anns"}) == "charge ann key-1 None"


async def test_a_failure_says_whether_the_call_may_have_taken_effect(hosting, address):
    tools = await hosting(providers={"a": {"address": address}})

    failures = [await tools.failure("a_charge", {"do": do}) for do in ("wait", "NOT_FOUND", "UNAVAILABLE", "INTERNAL")]

    assert [kind_of(failure) for failure in failures] == ["retryable", "final", "unknown", "unknown"]
    assert failures[0].retry_after == 4


async def test_a_provider_that_is_down_is_found_later_and_then_remembered(hosting):
    address = f"127.0.0.1:{free_port()}"
    providers = {"a": {"address": address, "start_timeout": "300ms"}}
    first = await hosting(providers=providers)
    assert await first.effects() == {}

    async with providing(address):
        await eventually(first.effects)
        assert await first.call("a_charge") == "charge ann key-1 None"
    second = await hosting(providers=providers)

    assert kind_of(await second.failure("a_charge")) == "retryable"
