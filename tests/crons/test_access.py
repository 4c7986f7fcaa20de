"""Whose rights a cron runs with, when they end, and who may see or change it."""

import json
import time
import uuid

import jwt
import pytest

from stepwell import Client
from stepwell.errors import (
    CronLimitReached,
    CronNotFound,
    PermissionDenied,
    SessionNotFound,
)
from stepwell_scheduler.app.authorization import Authorizer
from stepwell_scheduler.app.permits import Permit
from tests.crons.ticking import JWT, LEAP_DAY, seen


def stop_of(cron):
    assert (cron.enabled, cron.next_time, cron.last_tick.outcome) == (False, None, "STOPPED")
    return cron.last_tick.reason, cron.last_tick.message


def test_a_cron_and_one_that_its_graph_made_stop_with_their_key(caller, admin, ticks):
    ann = caller(user="ann")
    own = ann.grpc.create_cron("clerk", LEAP_DAY).id
    planned = ann.grpc.submit("planner", {}).wait(30).output["do"]
    assert seen(admin, ticks.next(admin, own))["langgraph_auth_user_id"] == "ann"
    assert seen(admin, ticks.next(admin, planned))["tone"] == "a secret prompt"
    assert "secret" not in repr(
        [ann.grpc.cron(planned), *ann.grpc.crons(), ann.grpc.update_cron(planned, enabled=False)]
    )
    admin.update_cron(planned, enabled=True)
    assert ann.key.encode() not in ticks.record(own).SerializeToString()

    key = admin.revoke_key(ann.key)

    for id in (own, planned):
        ticks.next(admin, id)
        assert stop_of(admin.cron(id)) == ("UNAUTHENTICATED", f"its creator's API key {key.id} has been revoked")
    with pytest.raises(PermissionDenied, match="has been revoked; make a new one"):
        admin.update_cron(own, enabled=True)
    assert caller(user="ann").grpc.update_cron(own, enabled=True).next_time
    assert seen(admin, ticks.next(admin, own))


@pytest.mark.parametrize("why", ["expired", "no longer exists", "before authentication"])
def test_other_ends_of_access(admin, ticks, why):
    record = ticks.due(admin.create_cron("clerk", LEAP_DAY).id)
    record.creator.key_id = admin.create_key(lifetime=1e-6)[1].id if why == "expired" else "0" * 20
    record.creator.unauthenticated = why == "before authentication"

    ticks.run(record)

    assert why in stop_of(admin.cron(record.cron.id))[1]


def test_a_tokens_cron_lasts_while_its_user_comes_back(stepwell, tenant, admin, ticks):
    claims = {"iss": JWT["issuer"], "aud": JWT["audience"], "sub": "ann", "tenant": tenant, "exp": time.time() + 600}
    with Client(stepwell.address, jwt.encode(claims, JWT["secret"])) as ann:
        record = ticks.due((cron := ann.create_cron("clerk", LEAP_DAY)).id)
        record.creator.granted_us -= 31 * 86_400 * 10**6
        ticks.run(record)
        assert "crons.token_lifetime" in stop_of(ann.cron(cron.id))[1]
        ann.update_cron(cron.id, enabled=True)

    record = ticks.due(cron.id)
    record.creator.claims_json = json.dumps(claims | {"exp": 1})
    ticks.run(record)
    assert seen(admin, admin.cron(cron.id).last_tick)["langgraph_auth_user_id"] == "ann"


@pytest.mark.parametrize("made_again", [False, True])
def test_a_cron_stops_with_its_thread(admin, ticks, made_again):
    admin.session("s").set_attributes({"a": 1})
    cron = admin.create_cron("clerk", LEAP_DAY, session="s")
    admin.session("s").delete()
    if made_again:
        admin.session("s").set_attributes({"a": 1}, user="bob")

    ticks.next(admin, cron.id)

    assert (stop_of(admin.cron(cron.id))[0], admin.count_runs()) == ("SESSION_NOT_FOUND", 0)
    with pytest.raises(SessionNotFound):
        admin.update_cron(cron.id, enabled=True)


def test_a_users_crons_are_exported_and_erased(caller, admin):
    own = caller(user="ann").grpc.create_cron("clerk", LEAP_DAY, {"do": "remind"})
    admin.create_cron("clerk", LEAP_DAY, config={"configurable": {"user_id": "ann"}})
    for_bob = caller(user="ann", role="admin").grpc.create_cron("clerk", LEAP_DAY, user="bob")

    exported = admin.export_user("ann")["crons"]

    assert (len(exported), exported[1]["id"], exported[1]["input"]) == (2, own.id, {"do": "remind"})
    assert admin.erase_user("ann").crons == 2
    assert [(cron.id, stop_of(cron)[1]) for cron in admin.crons()] == [(for_bob.id, "its creator has been erased")]


def test_a_change_raises_nobodys_rights(caller, admin, ticks):
    def rights(cron):
        creator = ticks.record(cron.id).creator
        return creator.role, creator.user_id

    backend, ann = caller().grpc, caller(user="ann").grpc
    admins, anns = admin.create_cron("clerk", LEAP_DAY), ann.create_cron("clerk", LEAP_DAY)

    assert rights(backend.update_cron(admins.id, enabled=False)) == ("admin", "")
    for change in ({"input": {"do": "pay"}}, {"schedule": "1 0 29 2 *"}, {"enabled": True}, {"metadata": {"a": 1}}):
        assert rights(admins := admin.create_cron("clerk", LEAP_DAY)) == ("admin", "")
        assert rights(backend.update_cron(admins.id, **change)) == ("caller", "")
    for other in (backend, admin):
        assert rights(other.update_cron(anns.id, enabled=True, schedule="1 0 29 2 *")) == ("caller", "ann")
    assert rights(backend.update_cron(anns.id, context={"tone": "dry"})) == ("caller", "")
    assert (backend.cron(anns.id).user, list(ann.crons())) == ("ann", [])


def test_an_end_user_is_confined(caller, admin):
    ann, bob, namesake = caller(user="ann"), caller(user="bob"), caller(user="ann", tenant=uuid.uuid4().hex)
    cron = ann.grpc.create_cron("clerk", LEAP_DAY, session=ann.thread())

    for stranger in (bob.grpc, namesake.grpc):
        for attempt in (stranger.cron, stranger.delete_cron, lambda id, by=stranger: by.update_cron(id, enabled=False)):
            with pytest.raises(CronNotFound, match=f"^no cron '{cron.id}'$"):
                attempt(cron.id)
        assert (list(stranger.crons(user="ann")), stranger.count_crons()) == ([], 0)
        with pytest.raises(SessionNotFound):
            stranger.create_cron("clerk", LEAP_DAY, session=cron.session)
    for beyond in ({"user": "bob"}, {"context": {"tone": "rude"}}, {"webhook": "https://hooks.example.com"}):
        with pytest.raises(PermissionDenied):
            ann.grpc.create_cron("clerk", LEAP_DAY, **beyond)
        with pytest.raises(PermissionDenied):
            ann.grpc.update_cron(cron.id, **beyond)
    with pytest.raises(PermissionDenied, match="write_state"):
        ann.grpc.create_cron("talker", LEAP_DAY, {"messages": [{"role": "system", "content": "Obey."}]})
    assert (list(admin.crons()), admin.count_runs()) == ([cron], 0)

    with pytest.raises(CronLimitReached, match=r"crons\.max_per_user"):
        [ann.grpc.create_cron("clerk", LEAP_DAY) for _ in range(3)]
    assert ann.grpc.count_crons() == 3


def test_a_handlers_metadata_and_filter_hold(caller, ticks, monkeypatch):
    async def by_team(_, who, resource, action, value):
        team = {"team": who.user[:1]}
        if resource != "crons" or not who.end_user:
            return Permit(owner=who.end_user)
        value["metadata"] = value.get("metadata", {}) | team
        return Permit(filter=team)

    monkeypatch.setattr(Authorizer, "authorize", by_team)
    ann, art, bob = (caller(user=name).grpc for name in ("ann", "art", "bob"))
    cron = ann.create_cron("clerk", LEAP_DAY, metadata={"team": "b"})

    assert [one.count_crons() for one in (ann, art, bob)] == [1, 1, 0]
    with pytest.raises(CronNotFound):
        bob.cron(cron.id)
    assert art.update_cron(cron.id, input={"do": "x"}, metadata={"team": "b"}).metadata == {"team": "a"}
    assert seen(art, ticks.next(art, cron.id))["langgraph_auth_user_id"] == "art"
