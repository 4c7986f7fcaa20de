"""A scheduler goes away in the middle of a call of the SDK's own client."""

import asyncio
import signal

import pytest
from mcp import types

from tests.mcp_server.conftest import HANDSHAKE, STATELESS, Balancer, connect
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.processes("they kill schedulers")]


@pytest.mark.parametrize(("mode", "how"), [(HANDSHAKE, signal.SIGKILL), (STATELESS, signal.SIGTERM)])
async def test_a_call_outlives_its_scheduler(stepwell, key, grpc, gate, mode, how):
    balancer, halfway = Balancer(stepwell.http_urls), asyncio.Event()
    arguments = {"mode": "plain", "gate": str(gate), "session_id": 7}

    async def note(progress, total, message):
        if message == "work has finished.":
            halfway.set()

    async with connect(stepwell, key, mode, balancer=balancer) as client:
        calling = asyncio.create_task(client.call_tool("flow", arguments, progress_callback=note))
        await halfway.wait()
        restarting = asyncio.create_task(asyncio.to_thread(stepwell.restart, "scheduler", balancer.called[0], how))
        # A scheduler that drains keeps the call until its grace ends, and then hands it over.
        await (eventually(lambda: balancer.called[1:]) if how == signal.SIGTERM else restarting)
        gate.touch()
        result = await calling
        await restarting

    assert result.structured_content["output"] == {"answer": 7}
    assert [run.state for run in grpc.runs()] == ["SUCCEEDED"]


async def test_an_approval_outlives_the_scheduler_that_asked_for_it(stepwell, key, tmp_path):
    balancer, paid, asked = Balancer(stepwell.http_urls), tmp_path / "paid", []

    async def approve_after_a_crash(context, params):
        asked.append(params.message)
        await asyncio.to_thread(stepwell.restart, "scheduler", balancer.called[0])
        return types.ElicitResult(action="accept", content={"approve": True})

    async with connect(stepwell, key, HANDSHAKE, approve_after_a_crash, balancer) as client:
        result = await client.call_tool("chat", {"message": f"pay {paid}"})

    assert (result.content[0].text, paid.read_text(), len(asked)) == ("paid", "paid\n", 1)
