"""What stored replies cost, and where they go with their run."""

import pytest
import redis

from stepwell_scheduler.storage import committer, replies
from tests.replay.drafting import answer, paused, replays, start
from tests.support.probing import Chat
from tests.support.waiting import until

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def flushes(monkeypatch):
    """Each time that a commit is asked for. The clock asks for none, so the machine's speed does not matter."""
    asked, flush = [], committer.Committer.flush
    monkeypatch.setattr(committer.Committer, "flush", lambda self: asked.append(self.lease.run_id) or flush(self))
    monkeypatch.setattr(committer.CommitTimer, "set", lambda *_: None)
    return asked


def store_nothing(monkeypatch):
    monkeypatch.setattr(replies.StoredReplies, "add", lambda *_: True)


def stored(deployment, run):
    """Give the fields of the run's details in Redis that hold replies."""
    with redis.Redis.from_url(deployment.redis_url) as client:
        keys = list(client.scan_iter(f"*details:*{run.id}"))
        return [value for key in keys for name, value in client.hgetall(key).items() if name.isdigit()]


@pytest.mark.parametrize(
    ("agent", "input"),
    [("clerk", HELLO), ("drafting", {"acts": ["hidden", "look_up", "hidden", "look_up", "hidden", "ask"]})],
)
def test_replies_add_no_round_trip(deployment, flushes, monkeypatch, agent, input):
    def count():
        run = Chat(deployment).submit(agent, input)
        assert run.wait(60).state in ("SUCCEEDED", "PAUSED")
        return flushes.count(run.id), len(stored(deployment, run))

    commits, kept = count()
    store_nothing(monkeypatch)

    assert count() == (commits, 0)
    assert commits > 1
    assert kept == (3 if agent == "drafting" else 0)


def test_replies_add_under_a_tenth_to_a_sessions_bytes(deployment, monkeypatch):
    def converse():
        """Give the bytes of the session and of its replies in its last pause, and of both after that."""
        chat = Chat(deployment)
        for _ in range(5):
            run = paused(start(chat, "letter", "ask"))
            waiting = chat.session.storage().total_bytes, sum(map(len, stored(deployment, run)))
            answer(chat, run)
        return *waiting, chat.session.storage().total_bytes + sum(map(len, stored(deployment, run)))

    waiting, held, ended = converse()
    store_nothing(monkeypatch)
    bare_waiting, _, bare_ended = converse()

    assert held > 2000
    assert waiting + held <= 1.1 * bare_waiting
    assert ended <= 1.02 * bare_ended


@pytest.mark.parametrize("act", ["send", "child"])
def test_a_reply_is_stored_before_a_write_or_a_child_run_begins(chat, deployment, flushes, act):
    chat.hold("write")
    run = start(chat, "hidden", act)
    chat.reach("write")
    held = stored(deployment, run)
    chat.release("write")
    chat.finish(run)

    assert [b"Hi draft 1." in one for one in held] == [True]


@pytest.mark.parametrize(
    "end",
    [
        lambda chat, run: answer(chat, run),
        lambda chat, run: run.cancel(),
        lambda chat, run: run.cancel(rollback=True),
        lambda chat, run: chat.session.delete(),
    ],
    ids=["answered", "cancelled", "rolled back", "deleted"],
)
def test_replies_go_when_their_run_does(chat, deployment, end):
    run = paused(start(chat, "five", "ask"))
    assert len(stored(deployment, run)) == 5

    end(chat, run)
    until(lambda: not stored(deployment, run))


def test_erasing_a_user_leaves_no_reply(chat, deployment):
    run = paused(start(chat, "invoke", "ask", user=chat.id))
    assert stored(deployment, run)

    chat.client.erase_user(chat.id)
    until(lambda: not stored(deployment, run))


def test_a_stored_error_holds_no_credential(chat, deployment):
    failure, _ = sorted(stored(deployment, paused(start(chat, "fallback", "ask"))), key=lambda one: b"draft" in one)

    assert b"503" in failure
    assert b"secret-key" not in failure


def test_a_copy_of_a_paused_session_gets_new_answers_and_leaves_the_original_its_own(chat, deployment):
    run = paused(start(chat, "invoke", "ask"))
    copy = Chat(deployment, chat.session.fork().id)
    answer(copy, other := copy.submit("drafting", None))
    answer(chat, run)

    assert replays(other) == replays(run) == [False, True]
    assert copy.notes("got")[0]["id"] != chat.notes("got")[1]["id"] == chat.notes("got")[0]["id"]


def test_a_reply_that_does_not_fit_is_paid_for_again_and_the_trace_says_why(chat, monkeypatch):
    monkeypatch.setattr(replies, "MAX_REPLY_BYTES", 2000)
    answer(chat, run := start(chat, "huge", "ask"))

    assert replays(run) == [False, False, True, False]
    assert {one.source for one in run.trace().decisions} == {"replay"}
