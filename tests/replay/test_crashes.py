"""A node that a dead or a draining scheduler leaves behind gets its replies on the next one."""

import signal

import pytest

from tests.replay.drafting import replays, standing, start, tokens
from tests.support.probing import Chat

pytestmark = [pytest.mark.slow, pytest.mark.processes("it kills the scheduler")]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_finished_calls_outlive_their_scheduler_and_one_that_was_cut_off_is_made_again(deployment, how):
    """One signal serves all the cases, since each costs a lease."""
    five, buffered, cut_off, inside = chats = [Chat(deployment) for _ in range(4)]
    for chat in chats:
        chat.hold("node")
    runs = [
        start(five, "five", "send", "gate"),
        # Only the write makes this one commit.
        start(buffered, "invoke", "send", "gate", agent="buffered"),
        start(cut_off, "invoke", "send", "cut_off"),
        # The tool is replayed whole, so its model's text must be stored before its result is.
        start(inside, "summarise", "gate", agent="buffered"),
    ]
    for chat in chats:
        chat.reach("node")
    assert any(event.text == "Half " for event in runs[2].events())
    deployment.restart("scheduler", 0, how)
    for chat, run in zip(chats, runs, strict=True):
        chat.release("node")
        chat.finish(run)

    assert [len(chat.notes("paid")) for chat in chats] == [5, 1, 1, 1]
    assert [len(chat.notes("sent")) for chat in chats] == [1, 1, 1, 0]
    assert five.notes("got")[0] == five.notes("got")[1]
    assert replays(runs[0]) == [False] * 5 + [True] * 5
    assert tokens(runs[0]) == "".join(standing(runs[0])) == "".join(one["content"] for one in five.notes("got")[0])
    assert standing(runs[1]) == standing(runs[3]) == ["Hi draft 1."]
    assert (standing(runs[2]), len(cut_off.notes("node"))) == (["Hi draft 1.", "Half a reply."], 2)
