"""Attributes, history, edits, rollback, fork, export and deletion."""

import pytest
import redis

from stepwell import errors
from tests.support.probing import Chat, results, say
from tests.support.waiting import until

REFUND = say([["refund", {"order": 1}]], "Refunded.")


def values(session):
    return {name: attribute.value for name, attribute in session.get().attributes.items()}


def head(chat):
    return next(chat.session.history()).id


def test_a_graph_reads_and_writes_attributes_but_not_pinned_ones(chat):
    chat.session.set_attributes({"user": 5}, pinned=True)
    assert chat.run("attributed", {"value": {"intent": "refund"}}).output["value"] == {"user": 5}
    assert "pinned" in chat.submit("attributed", {"value": {"user": 6}}).wait().error.message
    assert values(chat.session) == {"user": 5, "intent": "refund"}


def test_a_rollback_restores_state_and_attributes_and_spares_pinned_ones(chat):
    chat.run("attributed", {"value": {"stage": "browsing"}, "log": [1]})
    first = head(chat)
    chat.run("attributed", {"value": {"stage": "paying", "order": 7}, "log": [2]})
    chat.session.set_attributes({"user": 5}, pinned=True)
    assert chat.session.rollback(first).values["log"] == [1]
    assert values(chat.session) == {"stage": "browsing", "user": 5}
    assert chat.run("uncompiled", {"value": 3}).output["log"] == [1, 3]


def test_a_rolled_back_run_takes_its_attributes_with_it(chat):
    chat.hold("attribute")
    chat.submit("attributed", {"value": {"stage": "paying"}})
    chat.reach("attribute")
    chat.run("uncompiled", {}, if_busy="rollback")
    chat.release("attribute")
    assert values(chat.session) == {}


def test_an_edit_reaches_the_next_run_although_the_session_was_warm(chat):
    chat.run("uncompiled", {"value": 1})
    assert chat.session.update_state({"log": ["edited"]}).values["log"] == [1, "edited"]
    assert chat.run("uncompiled", {"value": 2}).output["log"] == [1, "edited", 2]
    assert [one.source for one in chat.session.history()].count("update") == 1


def test_a_paused_run_continues_from_an_edit(chat):
    run = chat.submit("breakpoint", {})
    run.wait()
    chat.session.update_state({"log": ["edited"]})
    run.resume()
    assert chat.finish(run).output["log"] == ["one", "edited", "two", "three"]


def test_a_bad_edit_is_refused_and_changes_nothing(chat):
    chat.run("uncompiled", {"value": 1})
    before = head(chat)
    for update, options in (({"log": 5}, {}), ({"lgo": []}, {}), ({}, {"as_node": "nobody"})):
        with pytest.raises(errors.InvalidArgument):
            chat.session.update_state(update, **options)
    with pytest.raises(errors.CheckpointNotFound):
        chat.session.rollback("1")
    assert head(chat) == before
    assert chat.run("uncompiled", {"value": 2}).output["log"] == [1, 2]


def test_a_running_session_cannot_be_edited(chat):
    chat.hold("two")
    run = chat.submit("steps", {})
    chat.reach("two")
    with pytest.raises(errors.SessionBusy):
        chat.session.update_state({"log": ["edited"]})
    chat.release("two")
    assert chat.finish(run).attempt == 1


@pytest.mark.parametrize("action", ["rollback", "fork"])
def test_going_back_past_a_write_needs_an_acknowledgement(chat, action):
    chat.run("agent", say("Hello."))
    start = head(chat)
    (call,) = chat.client.run(chat.run("agent", REFUND).id).calls()
    assert (chat.session.state(start).later_writes, chat.session.state().later_writes) == ([call], [])
    with pytest.raises(errors.WritesNotAcknowledged, match=call.id):
        getattr(chat.session, action)(start)
    getattr(chat.session, action)(start, acknowledge=[call.id])


def test_a_fork_between_a_call_and_its_result_takes_the_next_message(chat, deployment):
    chat.run("openai", say([["look_up", {"order": 1}]], "Shipped."))
    midway = next(one.id for one in chat.session.history() if chat.session.state(one.id).next_nodes == ["tools"])
    fork = Chat(deployment, chat.session.fork(midway).id)
    assert results(fork.run("openai", say("Hello.")))[0].startswith("Not run")
    assert len(chat.session.state().values["messages"]) == 4


def test_a_delta_channel_survives_rollback_and_fork(chat, deployment):
    marks = [(chat.run("delta", {"log": [f"turn {turn}"]}).output["log"], head(chat)) for turn in range(6)]
    for log, checkpoint in marks[1::2]:
        fork = Chat(deployment, chat.session.fork(checkpoint).id)
        chat.session.rollback(checkpoint)
        for one in (fork, chat):
            assert one.run("delta", {"log": ["new"]}).output["log"] == [*log, "new", len(log) + 1]
            assert one.session.state().values["log"] == [*log, "new", len(log) + 1]


def test_an_export_holds_the_whole_session(chat):
    chat.session.set_attributes({"value_json": [1]})
    run = chat.run("agent", REFUND)
    document = until(lambda: (export := chat.session.export())["runs"][0]["missing_steps"] == 0 and export)
    assert (document["state"]["values"], document["session"]["attributes"]) == (
        run.output,
        {"value_json": {"value": [1]}},
    )
    assert len(document["history"]) == len(list(chat.session.history()))
    (exported,) = document["runs"]
    assert [call["arguments"] for call in exported["tool_calls"]] == [{"order": 1}]
    assert [step["name"] for step in exported["steps"]] == ["scripted", "refund", "scripted"]


def test_deleting_a_busy_session_leaves_nothing_in_any_service(chat, deployment):
    done = chat.client.run(chat.run("agent", REFUND).id)
    done.trace()
    chat.hold("look_up")
    active = chat.submit("agent", say([["look_up", {"order": 1}]], "Done."))
    chat.reach("look_up")
    patterns = [f"*{id}*" for id in (chat.id, done.id, active.id)]
    with redis.Redis.from_url(deployment.redis_url) as client:
        assert all(map(client.keys, patterns))
        chat.session.delete()
        chat.release("look_up")
        with pytest.raises(errors.RunNotFound):
            active.wait(30)
        until(lambda: all(client.ttl(key) > 0 for pattern in patterns for key in client.keys(pattern)))
    assert len(chat.run("agent", say("Hello.")).output["messages"]) == 2
