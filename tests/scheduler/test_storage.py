import secrets

import pytest
import redis

from tests.support.probing import Chat, deploy, results, say


@pytest.mark.slow
def test_a_session_of_500_turns_takes_at_most_8_megabytes(tmp_path):
    with deploy(tmp_path) as deployment, redis.Redis.from_url(deployment.redis_url) as client:
        chat = Chat(deployment)
        for _ in range(500):
            run = chat.submit("chatty", {"messages": [{"role": "user", "content": secrets.token_urlsafe(150)}]})
        assert len(run.wait(100).output["messages"]) == 1000
        assert len(run.trace().steps[0].input) == 999
        assert sum(client.memory_usage(key, samples=0) or 0 for key in client.scan_iter(count=1000)) < 8e6


def test_an_ended_run_is_freed_without_the_garbage_collector(chat):
    assert results(chat.run("watched", say([["leave_a_trail", {}]], "Done."))) == ["1"]
    assert chat.run("counting", say()).output["messages"][-1]["content"] == "0"
