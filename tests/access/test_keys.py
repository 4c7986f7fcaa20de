from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from stepwell import Client
from stepwell.errors import InvalidArgument, KeyNotFound, PermissionDenied, RateLimited, Unauthenticated
from tests.access.conftest import SECRET
from tests.support.checks import nonempty
from tests.support.waiting import until


def is_refused(client):
    try:
        list(client.usage())
    except Unauthenticated as error:
        return str(error)


@pytest.mark.usefixtures("tls_in_environment")
def test_the_secret_makes_a_tenants_first_key_and_that_makes_the_rest(cli, tenant, monkeypatch):
    assert "set STEPWELL_API_KEY" in cli("keys").error()
    monkeypatch.setenv("STEPWELL_API_KEY", SECRET)
    first = cli("keys", "create", "--tenant", tenant, "--role", "Admin", "--name", "first")
    monkeypatch.setenv("STEPWELL_API_KEY", first.out)

    anns = cli("keys", "create", "--user", "ann", "--lifetime", "90d", "--json").json()
    revoked = cli("keys", "revoke", anns["secret"], "--json").json()

    listed = cli("keys", "list", "--json").json()
    assert [(key["tenant"], key["role"], key["user"]) for key in listed] == [
        (tenant, "ADMIN", ""),
        (tenant, "CALLER", "ann"),
    ]
    assert listed[1] == revoked == cli("keys", "revoke", anns["id"], "--json").json()
    assert revoked["create_time"] < revoked["revoke_time"] < revoked["expire_time"]
    assert anns["id"] in cli("keys").out
    assert "choose from: caller, approver, admin, operator" in cli("keys", "create", "--role", "root").error()
    monkeypatch.setenv("STEPWELL_API_KEY", anns["secret"])
    assert "has been revoked" in cli("runs").error()


def test_an_admin_has_no_hand_in_other_tenants_or_operators_keys(stepwell, client_for, tenant):
    admin, (_, operators) = client_for(role="admin"), stepwell.client.create_key(tenant=tenant, role="operator")

    for attempt in (
        lambda: admin.create_key(role="operator"),
        lambda: admin.create_key(tenant="default"),
        lambda: list(admin.api_keys(tenant="default")),
    ):
        with pytest.raises(PermissionDenied):
            attempt()
    with pytest.raises(KeyNotFound):
        admin.revoke_key(operators.id)
    assert [key.role for key in admin.api_keys()] == ["ADMIN"]
    assert {"default", tenant} <= {key.tenant for key in stepwell.client.api_keys()}


def test_a_user_that_was_left_empty_does_not_give_a_key_to_the_whole_tenant(stepwell, monkeypatch, tls):
    with pytest.raises(InvalidArgument, match="is empty"):
        stepwell.client.create_key(user="")
    monkeypatch.setenv("STEPWELL_API_KEY", stepwell.api_key)
    with Client(stepwell.address, "", tls=tls) as client:
        assert is_refused(client)


def test_neither_redis_nor_the_log_holds_a_key(stepwell):
    key, record = stepwell.client.create_key()

    with redis.Redis.from_url(stepwell.redis_url) as database:
        (name,) = database.keys("*api-keys")
        stored = repr(database.hgetall(name))

    assert record.id in stored
    assert [one for one in (key[-64:], SECRET) if one in stored + nonempty(stepwell.log())] == []


def test_a_revoked_key_ends_on_every_service_and_its_open_calls_get_nothing_more(stepwell, client_for, tenant, tls):
    backend, (key, record) = client_for(), stepwell.client.create_key(tenant=tenant, user="ann")
    brief, _ = stepwell.client.create_key(lifetime=0.001)
    run = backend.submit("notes", {"note": "a"}, user="ann", delay=3600)
    observer = stepwell.processes("observer")[0]["address"]
    with (
        Client(stepwell.address, key, tls=tls) as ann,
        Client(observer, key, tls=tls) as direct,
        ThreadPoolExecutor() as pool,
    ):
        waiting, events = pool.submit(ann.run(run.id).wait, 60), ann.run(run.id).events()
        assert (next(events).state, is_refused(direct)) == ("QUEUED", None)

        stepwell.client.revoke_key(record.id)

        until(lambda: is_refused(ann) and is_refused(direct))
        run.cancel()
        for receive in (waiting.result, lambda: next(events)):
            with pytest.raises(Unauthenticated, match="has been revoked"):
                receive()
    with Client(stepwell.address, brief, tls=tls) as expired:
        assert "has expired" in is_refused(expired)


def test_a_tenant_past_its_rate_is_told_when_to_come_back_and_can_still_revoke(client_for):
    admin, ann = client_for(role="admin", tenant="hasty"), client_for("ann", tenant="hasty")
    for client in (admin, ann, ann):
        client.tools()

    with pytest.raises(RateLimited, match="3 calls in 3600 s") as refusal:
        admin.submit("notes", {"note": "a"})

    assert 1000 < refusal.value.retry_after <= 1200
    assert client_for().tools()
    assert admin.revoke_key(next(key.id for key in admin.api_keys() if key.user)).revoke_time


def test_users_code_does_not_inherit_the_services_secrets(stepwell):
    seen = stepwell.client.submit("environment", {}).wait(60).output["seen"]
    until(lambda: "shell_variable" in [tool.name for tool in stepwell.client.tools()], 90)

    assert "STEPWELL_STATE_ADDRESS" in seen
    assert SECRET not in str(seen)
    assert not {"STEPWELL_SECRETS_KEY", "STEPWELL_REDIS_URL", "STEPWELL_DATABASE_URL"} & seen.keys()
    assert stepwell.client.call_tool("shell_variable", {"name": "STEPWELL_AUTH__SECRET"}).text == "unset"
