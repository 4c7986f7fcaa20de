"""Crons and assistants under a project's handlers that edit requests, and filter only what is read."""

import contextlib
import sys
import time
import uuid

import jwt
import pytest
from langgraph_sdk.errors import ConflictError

from stepwell.errors import AssistantNotFound, CronNotFound
from tests.crons.ticking import CONFIG, LEAP_DAY
from tests.project_auth.conftest import Visitor
from tests.support.deployments import InProcessDeployment

DAY_US = 86_400 * 10**6


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(CONFIG.with_name("signed_in.toml"), auth=True) as deployment:
        yield deployment


@pytest.fixture
def users(stepwell):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Visitor(stepwell, f"{name}-{uuid.uuid4().hex}")) for name in ("ann", "bob")]


@pytest.mark.parametrize("tries", [0, 1])
@pytest.mark.parametrize("on_thread", [False, True])
def test_a_tick_starts_one_run_though_the_handler_edits_each_try_differently(users, ticks, on_thread, tries):
    ann = users[0].grpc
    cron = ann.create_cron("clerk", LEAP_DAY, session=users[0].thread() if on_thread else None)
    ticks.run(record := ticks.due(cron.id))
    first = ann.cron(cron.id).last_tick

    record.progress.tries, record.progress.tried_us = tries, time.time_ns() // 1000
    ticks.run(record)

    assert ann.cron(cron.id).last_tick == first
    assert ann.run(first.run_id).wait(30).output["do"]
    assert [run.id for run in ann.runs()] == [first.run_id]


def test_another_users_assistant_is_closed_to_whoever_may_not_read_it(users):
    ann, bob = users
    made = ann.grpc.create_assistant("clerk", context={"key": "anns"})

    with pytest.raises(ConflictError):
        bob.sdk.assistants.create("clerk", assistant_id=made.id, if_exists="do_nothing")
    for attempt in (bob.grpc.update_assistant, bob.grpc.delete_assistant):
        with pytest.raises(AssistantNotFound):
            attempt(made.id)
    with pytest.raises(AssistantNotFound):
        bob.grpc.set_assistant_version(made.id, 1)

    assert ann.grpc.create_assistant("clerk", id=made.id, may_exist=True) == made
    assert ann.grpc.update_assistant(made.id, name="Mine").version == 2


def test_another_users_cron_is_closed_to_whoever_may_not_read_it(users):
    ann, bob = (one.grpc for one in users)
    cron = ann.create_cron("clerk", LEAP_DAY, {"do": "anns"})

    for attempt in (bob.delete_cron, lambda id: bob.update_cron(id, enabled=False)):
        with pytest.raises(CronNotFound):
            attempt(cron.id)

    assert ann.cron(cron.id) == cron
    ann.delete_cron(cron.id)


def test_what_a_handler_adds_to_a_change_replaces_nothing_else(users):
    ann, plan = users[0].grpc, {"plan": str(uuid.UUID(int=1))}
    cron = ann.create_cron("clerk", LEAP_DAY, config={"tags": ["a"], "configurable": {"tone": "dry"}})

    assert ann.update_cron(cron.id, timezone="Asia/Tokyo").config == cron.config
    assert cron.config == {"tags": ["a"], "configurable": {"tone": "dry"} | plan}
    assert ann.update_cron(cron.id, config={}).config == {"configurable": plan}


@pytest.mark.parametrize("padding", [0, 20_000])
def test_an_expired_token_that_is_not_the_credential_keeps_no_cron_going(users, ticks, padding):
    ann, cookie = users[0], f"sso={jwt.encode({'exp': 1}, 'k' * 32)}; more={'x' * padding}"
    id = ann.sdk.crons.create("clerk", schedule=LEAP_DAY, headers={"Cookie": cookie})["cron_id"]
    ticks.run(ticks.due(id))
    assert ticks.record(id).cron.last_tick.run_id

    sys.modules["lax_auth"].BANNED.add(ann.name)
    ticks.run(ticks.due(id))

    assert "no longer signs its creator in" in ticks.record(id).cron.last_tick.message


def test_a_cron_cannot_renew_its_creators_access_by_making_another(users, ticks):
    ann = users[0].grpc
    record = ticks.due(ann.create_cron("planner", LEAP_DAY).id)
    record.creator.ClearField("sealed_headers")
    record.creator.granted_us -= 29 * DAY_US

    ticks.run(record)

    made = ann.run(ann.cron(record.cron.id).last_tick.run_id).wait(30).output["do"]
    assert ticks.record(made).creator.granted_us == record.creator.granted_us
