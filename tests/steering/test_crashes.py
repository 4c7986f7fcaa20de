"""A steer through the death of its run's scheduler."""

import pytest

from tests.steering.chatting import SteeredChat, texts

pytestmark = [pytest.mark.slow, pytest.mark.processes("schedulers are killed")]


def test_a_steer_is_in_the_transcript_once_wherever_a_crash_finds_it(chat, deployment, provider):
    """One kill finds steers that only wait, that the root's checkpoint holds, and that only a subgraph's does."""
    agents = ["agent", "delta", "supervisor", "terse_supervisor"]
    chats = [SteeredChat(deployment) for _ in agents]
    handles = [one.start(agent, "work look") for one, agent in zip(chats, agents, strict=True)]
    for one in chats:
        one.hold("look")
        one.steer("left")
    for one in chats:
        one.release("work")
    for one in chats:
        one.reach("look")
        one.steer("right")

    hooked = SteeredChat(deployment)
    between = hooked.start("moderated")
    hooked.hold("moderate")
    hooked.steer("left")
    hooked.release("work")
    hooked.reach("moderate")

    deployment.restart("scheduler")
    hooked.release("moderate")
    for one in chats:
        one.release("look")

    whole = ["work look", "work()", "worked", "left", "look()", "looked", "right", "heard work look+left+right"]
    for agent, one, handle in zip(agents, chats, handles, strict=True):
        run = one.finish(handle)
        assert texts(run) == ([whole[0], "left", "right", whole[-1]] if agent == "terse_supervisor" else whole), agent
        assert (run.attempt, run.next_run_id, len(one.notes("work"))) == (2, "", 1), agent
        assert len(handle.calls()) == 2, agent
    assert texts(hooked.finish(between)) == ["work", "work()", "worked", "left", "heard work+left"]
    assert hooked.run_ids() == [between.id]
    # Each run asks three times, a supervisor twice more, and the one with hooks twice.
    assert len(provider.requests) == 3 * len(agents) + 2 * 2 + 2
