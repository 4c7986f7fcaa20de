import secrets

import pytest
import redis

from tests.support.probing import Chat, deploy, results, say

pytestmark = pytest.mark.processes("it turns the scheduler's garbage collector off")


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
    # A scheduler's first run can hold up the graph loop with its imports, and the watchdog then holds it for a second.
    Chat(chat.deployment).run("agent", say([["look_up", {"order": 1}]], "Done."))
    assert results(chat.run("watched", say([["leave_a_trail", {}]], "Done."))) == ["1"]
    assert chat.run("counting", say()).output["messages"][-1]["content"] == "0"


@pytest.mark.parametrize(("form", "limit"), [("list", "128 MiB"), ("channels", "128 MiB"), ("event", "240 MiB")])
def test_data_past_the_limit_fails_its_run_by_name_and_leaves_the_session_usable(chat, form, limit):
    run = chat.submit("swelling", {"form": form}).wait(60)

    assert (run.error.type, run.attempt, limit in run.error.message) == ("InputTooLarge", 1, True)
    assert chat.session.get().checkpoint_bytes < 10**4
    chat.run("agent", say("Hello."))


def test_a_journal_of_handoffs_is_linear_and_replays_them_whole(deployment):
    def journal_bytes(turns):
        chat = Chat(deployment)
        run = chat.submit("relay", {"messages": [str(turns)]}, config={"recursion_limit": 1000})
        assert run.wait(60).reason == "INTERRUPT"
        run.resume("yes")
        assert (len(chat.finish(run).output["messages"]), len(chat.notes("handoffs"))) == (2 * turns + 3, turns)
        with redis.Redis.from_url(deployment.redis_url) as client:
            keys = [key for id in (chat.id, run.id) for key in client.keys(f"stepwell:toolgateway:*{id}")]
            return sum(client.memory_usage(key, samples=0) for key in keys)

    assert journal_bytes(60) < 2.5 * journal_bytes(30) < 2.5 * 30 * 10_000
