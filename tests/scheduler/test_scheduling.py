"""A scheduler that is short of room, slots or memory."""

import random

import psutil
import pytest
import redis

from stepwell import errors
from stepwell_scheduler.concurrency.slot_pool import SESSION_SHARE
from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy, say
from tests.support.waiting import until

LOOK_UP = say([["look_up", {"order": 1}]], "Done.")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    limits = {
        "SCHEDULER__LEASE": "30s",
        "SCHEDULER__MAX_RUNS": "3",
        "SCHEDULER__SLOTS": "1",
        "QUEUE__MAX_RUNS": "1010",
        "RETENTION__SESSION_SIZE": "30KB",
        "TOOLS__UPSERT__PRIORITY": "5",
    }
    env = {f"STEPWELL_{name}": value for name, value in limits.items()}
    with deploy(tmp_path_factory.mktemp("probes"), env=env, using=ForkedDeployment) as running:
        yield running


def held(deployment, agent, input, gate, **options):
    chat = Chat(deployment)
    chat.hold(gate)
    return chat, chat.submit(agent, input, **options)


def test_urgent_and_lone_runs_pass_a_backlog_and_a_full_queue_refuses(deployment):
    client = deployment.client
    running = [held(deployment, "steps", {}, "two", user="heavy") for _ in range(3)]
    backlog = [client.submit("uncompiled", {}, user="heavy") for _ in range(1000)]
    lone = client.submit("uncompiled", {}, user="light")
    Chat(deployment).run("uncompiled", {}, user="heavy", priority=1)
    assert {backlog[0].get().state, lone.get().state} == {"QUEUED"}
    with pytest.raises(errors.QueueFull) as refusal:
        backlog.extend(client.submit("uncompiled", {}, user="heavy") for _ in range(20))
    assert refusal.value.retry_after > 0
    running[0][0].release("two")
    assert lone.wait(60).update_time < backlog[2].wait(60).update_time
    for chat, _ in running[1:]:
        chat.release("two")
    assert {run.wait(60).state for run in backlog} == {"SUCCEEDED"}


def test_an_urgent_step_passes_ordinary_ones(deployment):
    first, _ = held(deployment, "agent", LOOK_UP, "look_up")
    first.reach("look_up")
    runs = []
    for tool in ("notify", "upsert"):
        runs.append(Chat(deployment).submit("direct", {"value": tool}))
        until(lambda: runs[-1].get().activity == "SLOT")
    first.release("look_up")
    ordinary, urgent = (step.start_time + step.wait for run in runs for step in run.wait(30) and run.trace().steps[:1])
    assert urgent < ordinary


def test_a_fan_out_does_not_keep_another_session_waiting(deployment):
    crowd, wide = held(deployment, "wide", {"value": ["hold", 30]}, "held")
    crowd.reach("held")
    lone, run = held(deployment, "wide", {"value": ["hold", 1]}, "held")
    until(lambda: run.get().activity == "SLOT")
    crowd.release("held")
    lone.reach("held")
    assert len(crowd.notes("held")) <= SESSION_SHARE
    lone.release("held")
    assert crowd.finish(wide).usage.steps == 30


def test_more_sync_nodes_than_worker_threads_all_get_their_slot(deployment):
    holder, _ = held(deployment, "wide", {"value": ["hold", 1]}, "held")
    holder.reach("held")
    run = Chat(deployment).submit("wide", {"value": ["sync_talk", 450]})
    scheduler = psutil.Process(deployment.processes("scheduler")[0]["pid"])
    until(lambda: scheduler.num_threads() > 4 * (3 + 100))
    holder.release("held")
    assert holder.finish(run).usage.steps == 450


def test_a_configured_number_of_session_slots_is_a_hard_cap(tmp_path):
    with deploy(tmp_path, env={"STEPWELL_SCHEDULER__SESSION_SLOTS": "2"}) as deployment:
        chat, run = held(
            deployment, "agent", say([["look_up", {"order": order}] for order in range(3)], "."), "look_up"
        )
        chat.reach("look_up", 2)
        # Calls that wait for each other must still find a way with so few slots.
        for agent in ("blocked", "reading", "zipped"):
            Chat(deployment).run(agent, {})
        Chat(deployment).run("agent", say([["summarise", {"text": text}] for text in "abc"], "Done."))
        assert len(chat.notes("look_up")) == 2
        chat.release("look_up")
        assert chat.finish(run).usage.steps == 5


def test_a_byte_cap_keeps_the_attributes_the_state_and_the_last_three_steps(deployment):
    chat = Chat(deployment)
    chat.session.set_attributes({"order": 7})
    first = chat.run("attributed", {"value": {}, "log": ["kept"]})
    large = random.Random(0).randbytes(20_000).hex()
    chat.run("uncompiled", {"value": large, "log": []})
    assert len(list(chat.session.history())) == 3
    assert chat.run("uncompiled", {"value": 1}).output["log"] == ["kept", large, 1]
    assert chat.session.state().values["log"] == ["kept", large, 1]
    assert (chat.session.get().attributes["order"].value, chat.client.run(first.id).get().output) == (7, None)


def test_an_idle_session_leaves_no_key_and_a_paused_one_stays(tmp_path):
    with deploy(tmp_path, env={"STEPWELL_RETENTION__IDLE": "1s"}) as deployment:
        paused, finished = Chat(deployment), Chat(deployment)
        waiting = paused.submit("nested", {})
        waiting.wait()
        run = finished.run("agent", say([["refund", {"order": 1}]], "Done."))
        with redis.Redis.from_url(deployment.redis_url) as client:
            assert client.keys(f"*{paused.id}*"), "keys are no longer named after their session"
            assert client.keys(f"*{waiting.id}*"), "keys are no longer named after their run"
            until(lambda: all(client.ttl(key) > 0 for id in (finished.id, run.id) for key in client.keys(f"*{id}*")))
        waiting.resume(1)
        assert paused.finish(waiting).output["value"] == {"got": 1}
