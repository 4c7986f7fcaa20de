"""A Redis whose clock goes back, or that is set to evict keys while it runs."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
import redis

from stepwell._wire.ids import partition_of
from stepwell.errors import DataLost
from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy, say
from tests.support.redis import redis_server
from tests.support.waiting import until


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")
def test_a_run_is_recovered_although_the_clock_goes_back_as_its_scheduler_dies(tmp_path):
    library, switch, server = tmp_path / "clock.so", tmp_path / "back", tmp_path / "redis-server"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).parent / "slow_clock.c"], check=True)
    server.write_text(f'#!/bin/sh\nLD_PRELOAD={library} STEP_BACK={switch} exec redis-server "$@"\n')
    server.chmod(0o700)
    with (
        redis_server(tmp_path, server=server) as url,
        deploy(tmp_path, redis_url=url, using=ForkedDeployment) as deployment,
    ):
        chat = Chat(deployment)
        chat.hold("look_up")
        run = chat.submit("agent", say([["look_up", {"order": 1}]], "Done."))
        chat.reach("look_up")
        switch.touch()
        chat.crash_at("look_up")

        assert redis.Redis.from_url(url).time()[0] < time.time() - 3000
        assert chat.finish(run).attempt == 2
        later = chat.run("agent", say("Again."))
        assert [one.id for one in chat.client.runs(session=chat.id)] == [later.id, run.id]


def test_eviction_refuses_new_runs_and_no_session_silently_starts_again(tmp_path):
    with (
        redis_server(tmp_path) as url,
        redis.Redis.from_url(url) as admin,
        deploy(tmp_path, redis_url=url) as deployment,
    ):
        chats = [Chat(deployment) for _ in range(40)]
        for chat in chats:
            chat.run("agent", say("Hello."))
        admin.config_set("maxmemory-policy", "allkeys-random")
        with pytest.raises(DataLost, match="noeviction"):
            chats[0].submit("agent", say("Hello."))
        admin.delete(*admin.keys(f"*{{{partition_of('default', chats[-1].id)}}}*"))
        until(lambda: "Redis now evicts keys" in deployment.log())
        admin.config_set("maxmemory", admin.info("memory")["used_memory"] + 10**5)
        while admin.info("stats")["evicted_keys"] < 300:
            admin.set(f"filler:{time.time_ns()}", "x" * 2000)
        admin.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")

        endings = [ending_of_a_turn(chat) for chat in chats]
        assert endings[-1] == "DataLost"
        assert set(endings) <= {4, "DataLost"}


def ending_of_a_turn(chat):
    """The conversation's length, or the name of the error."""
    try:
        run = chat.submit("agent", say("Again.")).wait(30)
    except DataLost:
        return "DataLost"
    return run.error.type if run.error else len(run.output["messages"])
