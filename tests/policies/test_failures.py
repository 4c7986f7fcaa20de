"""What becomes of a tool call that fails, lags, is refused or returns too much."""

from pathlib import Path

import pytest
import redis

from stepwell.v1 import tool_pb2 as pb
from tests.support.checks import nonempty
from tests.support.probing import Chat, results, say
from tests.support.waiting import until

pytestmark = pytest.mark.processes("it searches all that the services print for a secret")


def call(chat, tool, agent="agent", options=None, **arguments):
    return chat.submit(agent, say([[tool, arguments]], "Done."), **options or {})


def result(chat, tool, **arguments):
    return results(chat.finish(call(chat, tool, **arguments)))[-1]


@pytest.mark.parametrize(
    ("tool", "fail_times", "error", "tries", "told"),
    [
        ("retried", 2, "refused", 3, "worked"),
        ("retried", 1, "silent", 2, "worked"),
        ("retried", 9, "refused", 3, "tried 3 times. Do not repeat it now"),
        ("retried", 9, "wrong", 1, "no order'. It was tried once. The same call would fail again"),
        ("retried_write", 1, "refused", 2, "worked"),
        ("skipped", 1, "wrong", 1, "Error: skipped failed: KeyError"),
        ("substituted", 1, "refused", 1, "try later"),
        ("shaky", 1, None, 2, "worked"),
        ("shaky", 9, None, 2, "busy. It was tried 2 times"),
    ],
)
def test_only_a_retryable_error_is_tried_again(chat, tool, fail_times, error, tries, told):
    assert told in result(chat, tool, fail_times=fail_times, **{"error": error} if error else {})
    assert len(chat.notes("tries")) == tries


def test_a_write_that_gets_no_answer_is_not_tried_again(chat):
    run = call(chat, "retried_write", fail_times=1, error="silent")
    assert (run.wait(30).reason, len(chat.notes("tries"))) == ("OUTCOME_UNKNOWN", 1)


def test_a_fallback_tool_takes_the_call(chat):
    assert result(chat, "replaced", fail_times=2) == "plan B"


def test_a_call_that_went_to_its_fallback_is_not_run_by_a_later_pass(chat):
    run = chat.submit("replaying", {})
    run.wait(30)
    run.resume("yes")
    assert (chat.finish(run).output["messages"][-1]["content"], len(chat.notes("tries"))) == ("plan B yes", 2)


def test_a_tool_can_abort_its_run(chat):
    run = call(chat, "aborting", fail_times=1, error="wrong").wait(30)
    assert (run.state, run.reason, run.error.type) == ("FAILED", "TOOL_ABORT", "KeyError")


def test_a_read_that_times_out_is_an_error_for_the_model(chat):
    chat.hold("slow")
    assert "no answer within 0.2 s" in result(chat, "slow_read")


@pytest.mark.parametrize(("tool", "arguments"), [("slow_write", {}), ("stall", {"seconds": 60})])
def test_a_write_that_times_out_has_an_unknown_outcome(chat, tool, arguments):
    chat.hold("slow")
    run = call(chat, tool, **arguments)
    assert (run.wait(30).reason, [one.state for one in run.calls()]) == ("OUTCOME_UNKNOWN", ["UNKNOWN"])


def test_a_thread_that_times_out_keeps_its_permit_and_settles_its_own_outcome(chat, deployment):
    chat.hold("slow")
    run = call(chat, "slow_sync")
    assert run.wait(30).reason == "OUTCOME_UNKNOWN"
    assert "too many calls are waiting" in result(Chat(deployment), "slow_sync")
    chat.release("slow")
    until(lambda: run.get().state == "SUCCEEDED")
    assert (results(run.get()), len(chat.notes("slow"))) == (["done at last"], 1)


def test_the_waiting_line_is_bounded_and_in_priority_order(deployment):
    first, ordinary, urgent = chats = [Chat(deployment) for _ in range(3)]
    runs = []
    with redis.Redis.from_url(deployment.redis_url) as client:
        for waiting, (chat, priority) in enumerate(zip(chats, (0, 0, 1), strict=True)):
            chat.hold("slow")
            runs.append(call(chat, "narrow", options={"priority": priority}))
            first.reach("slow")
            until(lambda waiting=waiting: sum(map(client.zcard, client.keys("*{tool-*:line"))) == waiting)
    assert "too many calls are waiting" in result(Chat(deployment), "narrow")
    assert runs[1].calls() == [], "a call in the line has recorded no intent"
    first.release("slow")
    urgent.reach("slow")
    assert ordinary.notes("slow") == []
    for chat in (urgent, ordinary):
        chat.release("slow")
    assert [results(run.wait(30)) for run in runs] == [["done at last"]] * 3


def test_a_dead_dependency_gets_no_calls_until_a_probe_finds_it_back(chat):
    chat.hold("down")
    run = chat.submit("agent", say(*[[["dependency", {}]]] * 4, "Done."))
    assert ["has been failing" in text for text in results(chat.finish(run))] == [False, False, True, True]
    until(lambda: "is down" in result(chat, "dependency"))
    assert ("has been failing" in result(chat, "dependency"), len(chat.notes("requests"))) == (True, 3)
    chat.release("down")
    until(lambda: result(chat, "dependency") == "up")
    assert result(chat, "dependency") == "up"


def test_a_cached_result_serves_one_user(chat):
    for user in (chat.id, chat.id, "another"):
        run = chat.finish(call(chat, "cached", options={"user": user}))
    assert results(run) == ["1", "1", "2"]
    assert results(chat.finish(call(chat, "cached", options={"user": chat.id, "secrets": {"key": "other"}})))[-1] == "3"


def test_a_tool_class_with_a_sync_side_alone_settles_its_own_timeout(chat):
    chat.hold("slow")
    run = call(chat, "legacy", agent="legacy")
    assert run.wait(30).reason == "OUTCOME_UNKNOWN"
    chat.release("slow")
    until(lambda: run.get().state == "SUCCEEDED")
    assert results(run.get()) == ["done at last"]


def test_calls_in_a_nodes_own_thread_pool_are_metered_and_need_approval(chat):
    run = chat.submit("pooled", {}).wait(30)
    assert (run.reason, run.usage.total_tokens > 0) == ("APPROVAL", True)


def test_a_tool_can_be_kept_for_some_agents(chat):
    assert "the agent 'agent' may not call it" in result(chat, "forbidden", order=1)
    assert result(chat, "forbidden", agent="other", order=1) == "paid 100 for 1"


def test_a_template_formats_a_result(chat):
    assert result(chat, "status") == "Order 7 is shipped."


@pytest.mark.parametrize(("tool", "limit", "size"), [("big", 256 * 1024, 6_000_008), ("huge", 2048, 6_000_000)])
def test_a_huge_result_is_cut_at_every_hop_and_can_be_read_whole(chat, tools, tool, limit, size):
    run = call(chat, tool)
    (excerpt,), (recorded,) = results(chat.finish(run)), run.calls()
    assert (recorded.state, recorded.id in excerpt, limit - 10 < len(excerpt.encode()) <= limit) == (
        "FINISHED",
        True,
        True,
    )
    assert run.trace().steps[1].output["content"] == excerpt
    assert len(tools.GetToolResult(pb.GetToolResultRequest(run_id=run.id, call_id=recorded.id)).text.encode()) == size


@pytest.mark.parametrize("fail", [False, True])
def test_a_secret_reaches_its_tool_and_nothing_that_is_stored_or_logged(chat, deployment, fail):
    secret = f"s3cret-{chat.id[::-1]}"
    chat.hold("look_up")
    run = chat.submit(
        "agent", say([["whoami", {"fail": fail}]], [["look_up", {"order": 1}]]), secrets={"token": secret}
    )
    chat.reach("look_up")
    assert chat.notes("tokens") == [secret[::-1]]
    assert "[secret]" in str(run.trace().steps)
    with redis.Redis.from_url(deployment.redis_url) as client:
        folder = client.config_get("dir")["dir"]
    stored = b"".join(file.read_bytes() for file in Path(folder).rglob("*.aof"))
    assert (chat.id.encode() in stored, secret.encode() in stored, secret in nonempty(deployment.log())) == (
        True,
        False,
        False,
    )
    run.cancel()


def test_a_fan_out_leaves_room_for_other_sessions_in_a_tools_line(chat):
    chat.hold("slow")
    wide = chat.submit("timed", {"value": "many permits"})
    chat.reach("slow")
    other = Chat(chat.deployment)
    other.hold("slow")
    lone = other.submit("timed", {"value": "permit"})
    until(lambda: lone.get().activity == "TOOL")
    chat.release("slow")
    other.reach("slow")
    assert len(chat.notes("slow")) < 30
    other.release("slow")
    assert (chat.finish(wide).usage.steps, other.finish(lone).usage.steps) == (30, 1)


def test_a_cached_result_goes_with_its_session(chat, deployment):
    with redis.Redis.from_url(deployment.redis_url) as client:
        before = set(client.keys("*:cached:*"))
        chat.run("agent", say([["cached", {}]], "Done."), user=chat.id)
        (key,) = until(lambda: set(client.keys("*:cached:*")) - before)
        chat.session.delete()

        assert (client.exists(key), client.keys(f"*{chat.id}*cached*") + client.keys(f"*cached*{chat.id}")) == (0, [])
