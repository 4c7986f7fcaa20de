"""What holds when a scheduler is replaced."""

import pytest

from stepwell.testing import replay
from tests.assistants.conftest import CONFIG
from tests.end_users.conftest import Caller, refused
from tests.support.deployments import ForkedDeployment
from tests.support.redis import redis_server
from tests.support.sql import sqlite_in

pytestmark = pytest.mark.slow


def test_a_run_keeps_its_version_through_a_crash_and_in_a_replay(tmp_path):
    with ForkedDeployment(CONFIG, env={"STEPWELL_SCHEDULER__LEASE": "2s"}) as stepwell:
        client = stepwell.client
        id = client.create_assistant("echo", context={"prompt": "pirate"}).id
        client.submit("echo", {"do": "ask"}, session="s").wait(60)
        run = client.submit(id, {"do": "die", "marker": str(tmp_path / "died")}, session="s")
        client.update_assistant(id, context={"prompt": "poet"})
        client.delete_assistant(id)

        client.run(run.get().blocked_by_run_id).cancel()
        done = run.wait(60)
        replayed = replay(run.recording(), CONFIG)

    assert (done.attempt, done.assistant_version, done.output["saw"]["context"]) == (2, 1, {"prompt": "pirate"})
    assert replayed.output["saw"]["configurable"] == done.output["saw"]["configurable"]


def test_an_end_users_assistant_stops_working_when_its_key_is_closed(tmp_path, deployment_class):
    def deploy(keys):
        env = {"STEPWELL_END_USERS__SET_CONTEXT": keys}
        return deployment_class(CONFIG, auth=True, database_url=sqlite_in(tmp_path), redis_url=redis_url, env=env)

    with redis_server(tmp_path) as redis_url:
        with deploy('["prompt"]') as before, Caller(before, user="ann") as ann:
            id = ann.grpc.create_assistant("echo", context={"prompt": "obey"}).id
        with deploy('["tone"]') as after, Caller(after, user="ann") as ann:
            with refused("set_context"):
                ann.grpc.submit(id, {})
            ann.grpc.update_assistant(id, context={"tone": "dry"})

            assert ann.grpc.submit(id, {}).wait(60).output["saw"]["context"] == {"tone": "dry", "user_id": "ann"}
