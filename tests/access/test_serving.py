"""What a host refuses to start with, and how it treats its own kind."""

import os
import re
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from stepwell._auth import rates
from stepwell._auth.access import bearer_in
from stepwell._auth.dialer import Dialer
from stepwell._auth.rules import RULES
from stepwell._config import Settings, load_settings
from stepwell._config.project import enter_project
from stepwell._serving.batch_channel import BatchChannel
from stepwell._serving.host import Host
from stepwell._serving.listening import require_authentication
from stepwell.errors import ConfigError, PermissionDenied, RateLimited, Unavailable
from stepwell.v1 import budget_pb2, key_pb2
from stepwell.v1.checkpoint_pb2 import FindSessionsRequest
from stepwell.v1.checkpoint_pb2_grpc import CheckpointServiceStub
from tests.support.waiting import eventually

OLD, NEW = "o" * 32, "n" * 32
JWT = {"jwks_url": "https://login.test/jwks", "issuer": "i", "audience": "a"}


async def test_beyond_loopback_a_service_needs_authentication_or_leave_to_go_without():
    with pytest.raises(ConfigError, match="set STEPWELL_AUTH__SECRET"):
        Host(Settings(), "0.0.0.0", 0)
    with pytest.raises(ConfigError, match=re.escape("auth.jwt has no effect")):
        Host(Settings(auth={"jwt": JWT}), "127.0.0.1", 0)

    for settings in (Settings(auth={"secret": OLD}), Settings(allow_unauthenticated=True)):
        require_authentication("0.0.0.0", settings, loopback=False)


async def test_a_service_does_not_start_with_an_rpc_that_has_no_rule(serve, standalone_url, monkeypatch):
    monkeypatch.delitem(RULES["BudgetService"], "SetBudget")

    with pytest.raises(ConfigError, match=r"nothing says who may call stepwell\.v1\.BudgetService\.SetBudget"):
        await serve("state", redis_url=standalone_url)


async def test_a_service_takes_either_secret_of_a_change_and_names_a_wrong_one(serve, standalone_url):
    host = await serve("state", redis_url=standalone_url, auth={"secret": f"{NEW}, {OLD}\n"})
    good = [BatchChannel("state", host.address, Dialer(secret=secret)) for secret in (OLD, NEW)]
    wrong = BatchChannel("state", host.address, Dialer(secret="x" * 32))

    async def names_the_cause():
        with pytest.raises(Unavailable) as refusal:
            await CheckpointServiceStub(wrong.batched).FindSessions(FindSessionsRequest(), timeout=0.2)
        return "give both the same STEPWELL_AUTH__SECRET" in str(refusal.value)

    try:
        for channel in good:
            assert not (await channel.ask(FindSessionsRequest(tenant="nobody"))).sessions
        await eventually(names_the_cause)
    finally:
        for channel in (*good, wrong):
            await channel.close()


async def test_code_in_the_process_passes_the_same_checks_as_a_call_over_grpc(serve, redis_url):
    host = await serve("state", redis_url=redis_url, auth={"secret": OLD, "tenant_rates": {"acme": "2/h"}})

    async def call(request, header):
        return await host.method_for(request).call(request, await host.access.identify(bearer_in(header)))

    key = (await call(key_pb2.CreateKeyRequest(tenant="acme", user_id="ann"), f"Bearer {OLD}")).secret
    assert len((await call(key_pb2.ListKeysRequest(tenant="acme"), f"Bearer {OLD}")).keys) == 1

    own = await call(budget_pb2.GetBudgetRequest(scope="BUDGET_SCOPE_USER"), f"bearer  {key}")
    assert own.budget.id == "ann"
    for request, error in (
        (budget_pb2.SetBudgetRequest(), PermissionDenied),
        (budget_pb2.GetBudgetRequest(scope="BUDGET_SCOPE_USER", id="bob"), PermissionDenied),
        (budget_pb2.ListBudgetsRequest(), RateLimited),
    ):
        with pytest.raises(error):
            await call(request, f"Bearer {key}")


def test_a_rate_allows_a_burst_and_then_refills_evenly(monkeypatch):
    limits = rates.TenantRateLimiter(Settings(auth={"rate": "4/s"}).auth)

    def waits_at(now, calls, tenant="acme"):
        monkeypatch.setattr(rates, "time", SimpleNamespace(monotonic=lambda: now))
        for _ in range(calls):
            try:
                yield limits.count(tenant)
            except RateLimited as error:
                yield error.retry_after

    assert list(waits_at(0, 6)) == [None] * 4 + [0.25] * 2
    assert list(waits_at(0, 1, "globex")) == [None]
    assert list(waits_at(0.375, 2)) == [None, 0.125]
    assert list(waits_at(1000, 5)) == [None] * 4 + [0.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[auth]\nsecret = "hunter2"', "32 or more ASCII characters"),
        ('[auth]\nrate = "fast"', "is not a rate"),
        ('[auth.jwt]\njwks_url = "http://login.test"\nissuer = "i"\naudience = "a"', "use https"),
        ('[auth.jwt]\njwks_url = "https://login.test"\nissuer = "i"', "give audience or client_ids"),
        ('[auth.jwt]\nsecret = "hunter2"\nissuer = "i"\naudience = "a"', "set STEPWELL_AUTH__JWT__SECRET"),
        ('[auth.jwt]\njwks_uri = "https://login.test"', "did you mean 'jwks_url'"),
        ('[tls]\ncert = "a.crt"', "give both cert and key"),
        ('[tls]\ncert = "a"\nkey = "b"\nmutual = true', "mutual needs"),
        ('[http]\nhosts = ["https://a.test"]', "is not a host name"),
        ('[http]\ncors_origins = ["*"]', "is not an origin"),
    ],
)
def test_a_wrong_setting_says_its_fix(tmp_path, text, message):
    (tmp_path / "stepwell.toml").write_text(text)

    with pytest.raises(ConfigError, match=message) as refusal:
        load_settings(tmp_path / "stepwell.toml")

    assert "hunter2" not in str(refusal.value)


def test_the_env_file_does_not_bring_a_secret_back_and_says_that_it_has_no_effect(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    (tmp_path / ".env").write_text(f"STEPWELL_AUTH__SECRET={'s' * 32}\nMODEL_KEY=k\n")

    with capture_logs() as logs:
        enter_project(Settings(root=tmp_path, env=".env", import_paths=[]))

    assert os.environ == {"MODEL_KEY": "k"}
    assert [line["variable"] for line in logs] == ["STEPWELL_AUTH__SECRET"]
