"""A scheduler cannot tell whether a gateway that went away had seen its call, so it asks another."""

import asyncio
import uuid

import pytest

from stepwell.v1 import journal_pb2 as pb
from stepwell.v1 import tool_pb2
from stepwell.v1.journal_pb2_grpc import JournalServiceStub
from tests.hosted.web import Site
from tests.support.ports import refusing_address
from tests.toolgateway.callers import Caller, lease_for


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
async def gateways(serve, connect, standalone_url, site):
    tools = {"refund": {"description": "Pay back.", "http": {"url": site.url}}}
    with refusing_address() as state:
        yield [
            connect(await serve("toolgateway", redis_url=standalone_url, state_address=state, tools=tools))
            for _ in "ab"
        ]


async def begin(gateway):
    call = tool_pb2.ToolCall(id="a", tool="refund", arguments_json="{}", effect=tool_pb2.TOOL_EFFECT_WRITE)
    request = pb.BeginCallRequest(lease=lease_for(uuid.uuid4().hex), call=call, token="first", hosted=True)
    assert (await JournalServiceStub(gateway.batched).BeginCall(request)).verdict == pb.CALL_VERDICT_RUN
    return request


async def execute(gateway, begun):
    outcome = (await JournalServiceStub(gateway.direct).ExecuteCall(pb.ExecuteCallRequest(begun=begun))).outcome
    return "unknown" if outcome.failure.unknown else outcome.settled_result


async def test_a_hosted_write_runs_once_however_often_it_is_asked_for(gateways, site):
    begun = await begin(gateways[0])

    at_once = await asyncio.gather(*(execute(gateway, begun) for gateway in 3 * gateways))
    later = await execute(gateways[1], begun)

    assert sorted([*at_once, later]) == ["ok", *6 * ["unknown"]]
    assert len(site.requests) == 1
    assert await Caller(gateways[0], begun.lease).states() == {"a": "FINISHED"}


async def test_a_write_that_a_later_holder_has_found_unknown_is_not_run_late(gateways, site):
    begun = await begin(gateways[0])
    successor = await Caller(gateways[0], begun.lease).successor()
    assert await successor.begin() == "UNKNOWN"

    assert await execute(gateways[1], begun) == "unknown"
    assert site.requests == []
