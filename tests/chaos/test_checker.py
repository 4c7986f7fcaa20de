"""A sound history passes, and each way of spoiling it is caught under the right promise's name."""

import uuid

import pytest

from chaos.checker import PROMISES, check
from chaos.plans import Plan, draft_of
from stepwell._wire.segment_ids import segment_id
from tests.chaos.story import PARTS, STEPS, Story


def deny_a_write(story):
    story.end_as("FAILED", "CRASH_LIMIT")
    story.messages[-3]["text"] = "Not run: the request was stopped before this call could finish."


def repeat_a_write_more_than_was_asked(story):
    story.settle("run_again")
    story.repeat("charge")
    story.repeat("charge")


def refund_unasked(story):
    story.add_turn(Plan("s", 2, [["refund", "reserve"]]))
    for entry in story.ledger.values():
        entry["time"] = 1
    story.add("approved", order="s/2/0.0", time=2)


def share_a_key(story):
    for event in ("entered", "applied"):
        story.ledger["reserve", event]["key"] = "s/0/0.1"


def cross_a_message(story):
    story.end_as("FAILED", "CRASH_LIMIT")
    story.messages[-1]["text"] = Plan("other", 1).reply(1)


def cross_a_token(story):
    story.end_as("FAILED", "CRASH_LIMIT")
    story.change_event(2, text=Plan("s", 0).reply(0))


def lose_a_reply_that_a_write_followed(story):
    story.pay_again("e")
    story.steps.pop(0)


def pay_for_a_committed_reply(story):
    story.pay_again("e")
    story.ledger["charge", "entered"]["time"] = 15


def pay_again_after_an_approval(story):
    story.call_model(2)
    story.change_event(7, state="PAUSED", reason="APPROVAL")


def show_a_draft(story, times):
    story.add_turn(Plan("s", 2, [["quote", "reserve"]]))
    story.change_event(6, text=draft_of("s/2/0.0") * times)
    story.change_event(9, data={"step_ids": [] if times else ["lost"]})


SPOILERS = {
    "NoLostRun": {
        "a run never ends": lambda story: story.records.remove(story.ended),
        "a run stays under way": lambda story: story.end_as("QUEUED"),
        "a final state changes": lambda story: story.audited.update(state="RUNNING"),
        "a success lacks a result": lambda story: story.messages.pop(-2),
        "a success has a wrong result": lambda story: story.messages[-2].update(text="s/1/0.1 refused"),
    },
    "OneWriter": {
        "a turn misses the one before": lambda story: story.messages.pop(1),
        "two turns overlap": lambda story: story.steps[0].update(start=3.5),
        "a message is applied twice": lambda story: story.messages.insert(5, story.messages[0]),
        "a replaced scheduler writes": lambda story: story.change_event(10, attempt=1),
        "a run has two holders": lambda story: story.change_event(7, state="RUNNING"),
    },
    "NoRepeatedEffect": {
        "a write runs twice": lambda story: story.repeat("charge"),
        "a settled write runs again": lambda story: (story.settle("result"), story.repeat("charge")),
        "a write settled as an error runs again with no retry": lambda story: story.write_again(retried=None),
        "a write runs again before the retry": lambda story: story.write_again(at=11.8),
        "a retry repeats a write that had a result": lambda story: story.write_again("result"),
        "a write runs more than was asked": repeat_a_write_more_than_was_asked,
        "a repeated request makes a new run": lambda story: story.add("repeated", run="another"),
        "a key changes": lambda story: story.repeat("reserve", key="new"),
        "a call has two child runs": lambda story: story.repeat("reserve", child="another"),
        "a call runs before its approval": refund_unasked,
        "two calls share a key": share_a_key,
        "a success is guessed": lambda story: story.records.remove(story.ledger["charge", "applied"]),
        "a failure is guessed": deny_a_write,
    },
    # Each of the story's two takeovers excuses one call.
    "HardBudget": {
        "a call starts with no room": lambda story: story.budget("user", (0, 1)),
        "a call starts before the limit is raised": lambda story: story.budget("session", (0, 1), (14, 4)),
        "a reservation leaks": lambda story: story.budget("user", (0, 4), reserved=1),
        "a user is charged twice": lambda story: story.budget("user", (0, 9), spent=5),
        "a user's calls are forgotten": lambda story: story.budget("user", (0, 4), spent=1),
        "a session forgets a committed call": lambda story: story.budget("session", (0, 4), spent=3),
    },
    "PaidOnce": {
        "one takeover repeats two calls": lambda story: story.call_model(3),
        "an approval repeats a call": pay_again_after_an_approval,
        "a committed reply is paid for again": pay_for_a_committed_reply,
        "a reply is lost after a write has begun": lose_a_reply_that_a_write_followed,
    },
    "NeverStuck": {
        "the next message fails": lambda story: story.end_as("FAILED", "ERROR", "ValueError: an open call"),
        "nobody asked for a cancel": lambda story: story.end_as("CANCELLED"),
        "nobody set a deadline": lambda story: story.end_as("FAILED", "TIMEOUT"),
        "a client gives up": lambda story: story.add("gave_up", error="submitting: TimeoutError()"),
        "a process dies unprovoked": lambda story: story.records.append({"type": "died", "process": "state"}),
    },
    "WholeStream": {
        "an event is missed": lambda story: story.watched["events"].pop(3),
        "an event comes twice": lambda story: story.watched["events"].insert(3, story.watched["events"][3]),
        "events are out of order": lambda story: story.watched["events"].reverse(),
        "the final event is missed": lambda story: story.watched["events"].pop(),
        "there is no event": lambda story: story.watched["events"].clear(),
        "an event is not the stored one": lambda story: story.watched["events"][3].update(step_id="x"),
        "abandoned tokens are not reset": lambda story: story.change_event(9, data={"step_ids": []}),
        "a replayed draft is shown again": lambda story: show_a_draft(story, 2),
        "a replayed draft is lost": lambda story: show_a_draft(story, 0),
        "HTTP misses an event": lambda story: story.talk_by_http().update(stored=[]),
        "HTTP keeps abandoned tokens": lambda story: story.talk_by_http()["parts"].pop(2),
        "HTTP misses a segment": lambda story: (story.talk_by_http(), story.change_event(-1, segment=2)),
        "HTTP shows another state": lambda story: (story.talk_by_http(), story.streamed.update(messages=[])),
        "HTTP never ends": lambda story: (story.talk_by_http(), story.records.remove(story.streamed)),
        "kept tokens are reset": lambda story: story.change_event(9, data={"step_ids": ["a", "lost"]}),
    },
    "WholeTrace": {
        "a step is left out": lambda story: story.steps.pop(),
        "a step is there twice": lambda story: story.steps.append(story.steps[-1]),
        "the observer admits a loss": lambda story: story.audited.update(missing_steps=1),
        "a reply has no step": lambda story: story.steps[0].update(subject=None),
    },
    "StoredFirst": {
        "a write runs ahead": lambda story: story.ledger["charge", "entered"].update(stored=False),
        "an idempotent call runs ahead": lambda story: story.ledger["reserve", "entered"].update(stored=False),
        "a sync run's model runs ahead": lambda story: story.call_model_ahead("sync"),
    },
    "KeepsItsVersion": {
        "other code takes a step": lambda story: story.ledger["charge", "applied"].update(version="v1"),
        "it leaves a version that is served": lambda story: story.change_version(signalled=13),
    },
    "TenantsApart": {"another tenant reads the run": lambda story: story.add("exposed", tenant="west")},
    "NoCrossedContext": {
        "a message is another session's": cross_a_message,
        "a token is another run's": cross_a_token,
        "a traced step is another run's": lambda story: story.steps[1].update(subject="other/1/0.0"),
        "a tool gets another session": lambda story: story.ledger["charge", "applied"].update(thread="other"),
        "a tool gets another run": lambda story: story.ledger["charge", "applied"].update(run="run-0"),
    },
    "SteeredOnce": {
        "a steer is dropped": lambda story: (story.steer(), story.records.remove(story.joined)),
        "its run lacks it": lambda story: (story.steer(), story.steered.pop(-2)),
        "a later turn lacks it": lambda story: (story.steer(), story.messages.pop(9)),
        "it is there twice": lambda story: (text := story.steer(), story.messages.insert(9, text)),
        "another run is said to have it": lambda story: (story.steer(), story.joined.update(run="run-3")),
        "it splits a call from its result": lambda story: story.steer(at=-2),
        "it follows the last reply": lambda story: story.steer(at=None),
        "no model saw it": lambda story: story.steer(seen=False),
        "a repeat makes a new run": lambda story: (story.steer(), story.add("repeated", turn=2, run="another")),
    },
    "LiveWithoutSql": {
        "a run waits for SQL to be back": lambda story: story.outage(9, 13),
        "only a run that was under way ends": lambda story: story.outage(11, 20),
        "the only run fails": lambda story: (story.outage(9, 15), story.end_as("FAILED", "CRASH_LIMIT")),
    },
    "FreshSearch": {
        "a change is missed": lambda story: story.search(["s"], []),
        "an old value still matches": lambda story: story.search([], ["s"]),
        "a session is found twice": lambda story: story.search(["s"], ["s", "s"]),
    },
    "StaysDeleted": {"a row is left": lambda story: story.add("remains", places=["the table stepwell_state_pages"])},
    "OutlivesRedis": {
        "a session never moves out": lambda story: story.lose_redis(live=["east s in state"]),
        "a journal changes": lambda story: story.lose_redis(PARTS | {"the journal of run-0": "c3"}),
        "a journal is gone": lambda story: story.lose_redis({"session s": "a1"}),
        "a run appears": lambda story: story.lose_redis(PARTS | {"run run-7": "d4"}),
        "a session cannot be read": lambda story: story.lose_redis(None),
        "the next message fails": lambda story: (story.lose_redis(), story.end_as("FAILED", "CRASH_LIMIT")),
    },
}


def broken(story):
    return {violation.promise for violation in check(story.records)}


def test_a_sound_history_breaks_no_promise():
    assert check(Story().records) == []


@pytest.mark.parametrize(
    "act", [Story.talk_by_http, lambda story: story.change_version(11.5), lambda story: story.call_model_ahead(None)]
)
def test_a_run_may_come_by_http_or_leave_a_version_that_drains_or_call_its_model_ahead_of_a_commit(act):
    act(story := Story())
    assert check(story.records) == []


def test_a_retry_may_make_a_write_again_that_was_settled_as_an_error():
    (story := Story()).write_again()
    assert check(story.records) == []


def test_a_child_may_be_named_by_the_id_of_a_later_segment():
    story, child = Story(), str(uuid.uuid4())
    story.ledger["reserve", "entered"]["child"] = story.ledger["reserve", "applied"]["child"] = child
    story.repeat("reserve", child=segment_id(child, 2))
    assert check(story.records) == []


def test_a_steer_may_join_a_run():
    (story := Story()).steer()
    assert check(story.records) == []


@pytest.mark.parametrize(
    ("promise", "how"), [(promise, how) for promise in PROMISES for how in SPOILERS[promise]], ids=str
)
def test_a_spoiled_history_breaks_its_promise(promise, how):
    SPOILERS[promise][how](story := Story())
    assert promise in broken(story)


@pytest.mark.parametrize("scope", ["session", "user"])
def test_a_budget_may_be_raised_and_used_up(scope):
    (story := Story()).budget(scope, (0, 1), (2, 4))
    assert broken(story) == set()


def test_a_takeover_may_repeat_the_model_call_that_it_cut_off_and_a_draft_is_shown_once():
    (story := Story()).call_model(2)
    show_a_draft(story, 1)
    assert broken(story) == set()


def test_a_sound_history_of_the_two_stores_breaks_no_promise():
    story = Story()
    story.add("repeated", run="run-1")
    story.outage(9, 15)
    story.search(["s"], ["s"])
    story.add("remains", places=[])
    story.lose_redis()
    assert broken(story) == set()


@pytest.mark.parametrize(("scope", "promises"), [("session", {"HardBudget"}), ("user", set())])
def test_only_a_sessions_budget_must_count_on_after_the_loss_of_redis(scope, promises):
    (story := Story()).budget(scope, (0, 9), spent=2 if scope == "user" else 4)
    story.lose_redis()
    assert broken(story) == promises


def test_a_violation_names_its_run_and_no_other_promise():
    (story := Story()).repeat("charge")
    assert check(story.records) == [("NoRepeatedEffect", "s/1 (run run-1)", "the write s/1/0.0 ran 2 times")]


def test_an_idempotent_call_may_run_again_and_so_may_a_write_that_a_person_sends_again():
    story = Story()
    story.repeat("reserve")
    story.settle("run_again")
    story.repeat("charge")
    assert broken(story) == set()


@pytest.mark.parametrize(
    ("disruption", "ending"),
    [
        ({"cancel_after": 3}, ["CANCELLED"]),
        ({"timeout": 0.5}, ["FAILED", "TIMEOUT"]),
        ({"fails": True}, ["FAILED", "ERROR", "ConnectionError: s/2 fails as planned"]),
    ],
)
def test_a_run_may_end_as_its_plan_asks(disruption, ending):
    story = Story()
    story.add_turn(Plan("s", 2, STEPS, **disruption))
    story.end_as(*ending)
    assert broken(story) == set()
