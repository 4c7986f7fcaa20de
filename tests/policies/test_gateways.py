"""Several gateways, and none."""

import signal

import pytest

from benchmarks.rate_limit import measure
from stepwell._auth.dialer import Dialer
from stepwell._serving import batch_channel
from stepwell.v1.journal_pb2 import BeginCallRequest
from stepwell.v1.journal_pb2_grpc import JournalServiceStub
from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy, results, say
from tests.support.redis import free_port
from tests.support.waiting import eventually
from tests.toolgateway.callers import lease_for


@pytest.mark.slow
def test_an_approval_outlasts_restarts_and_a_gateway_that_is_down_is_not_bypassed(tmp_path, policies_config):
    env = {"STEPWELL_SCHEDULER__GATEWAY_PATIENCE": "2s"}
    with deploy(tmp_path, policies_config, env, using=ForkedDeployment) as deployment:
        payer, counter = Chat(deployment), Chat(deployment)
        waiting = payer.submit("agent", say([["pay", {"order": 1}]], "Done."))
        waiting.wait(30)
        deployment.kill("toolgateway", signal=signal.SIGSTOP)
        run = counter.submit("agent", say([["counter", {}]], "Done."))
        assert "the tool gateway at" in run.wait(30).error.message
        assert counter.notes("counts") == []
        deployment.restart("toolgateway")
        run.retry()
        assert results(counter.finish(run)) == ["1"]
        deployment.restart("scheduler")
        waiting.approve(waiting.calls()[0].id)
        assert results(payer.finish(waiting)) == ["paid 100 for 1"]


@pytest.mark.slow
def test_runs_through_two_gateways_stay_within_an_apis_rate():
    outcome = measure(runs=30)
    assert (outcome.requests, outcome.banned) == (30, 0)
    assert min(outcome.calls_by_gateway) > 0


async def test_new_replicas_get_traffic(serve, standalone_url, monkeypatch):
    monkeypatch.setattr(batch_channel, "_STREAM_LIFE", 0.05)
    ports, seen = [free_port() for _ in range(3)], set()
    # Each replica shows itself by the rule under which it denies the call.
    rules = [{"agents": []}, {"tenants": []}, {"roles": []}]
    channel = batch_channel.BatchChannel("gateway", "ipv4:" + ",".join(f"127.0.0.1:{port}" for port in ports), Dialer())
    request = BeginCallRequest(
        lease=lease_for("s"), call={"id": "c", "tool": "t"}, token="t", caller={"agent": "a", "role": "r"}
    )

    async def replicas_seen():
        seen.add((await JournalServiceStub(channel.batched).BeginCall(request)).message)
        return len(seen) == count

    try:
        for count in (1, 2, 3):
            await serve("toolgateway", ports[count - 1], redis_url=standalone_url, tools={"t": rules[count - 1]})
            await eventually(replicas_seen)
    finally:
        await channel.close()
    assert len(seen) == 3
