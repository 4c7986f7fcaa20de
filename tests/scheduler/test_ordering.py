"""The ring, the fair queue and the gate."""

import random
from collections import Counter

import pytest

from stepwell.v1.scheduler_pb2 import AgentVersion, RingMember
from stepwell_scheduler.cluster.ring import Ring, assign
from stepwell_scheduler.concurrency.fair_queue import FairQueue
from stepwell_scheduler.concurrency.slot_pool import SlotPool


def names(seed, count):
    chance = random.Random(seed)
    return [f"scheduler-{chance.getrandbits(32):x}" for _ in range(count)]


def test_a_fourth_scheduler_moves_at_most_35_percent():
    for seed in range(200):
        members = names(seed, 4)
        before, after = assign(frozenset(members[:3])), assign(frozenset(members))
        assert sum(old != new for old, new in zip(before, after, strict=True)) <= 0.35 * 256


@pytest.mark.parametrize("count", range(1, 17))
def test_no_scheduler_owns_more_than_a_quarter_above_the_mean(count):
    for seed in range(5):
        assert max(Counter(assign(frozenset(names(seed, count)))).values()) <= 1.25 * 256 / count


def test_an_agent_is_divided_among_the_active_schedulers_that_serve_it():
    ring = Ring(
        [
            RingMember(name="old", agents={"a": "1"}),
            RingMember(name="new", agents={"a": "1", "b": "1"}),
            RingMember(name="leaving", agents={"a": "1", "b": "1"}, draining=True),
            RingMember(name="kept", agents={"a": "1", "b": "1"}, kept=True),
        ],
        [AgentVersion(agent=agent, version="1", state="VERSION_STATE_CURRENT") for agent in "ab"],
    )
    owners = {agent: {ring.owner(partition, agent) for partition in range(256)} for agent in "ab"}
    assert owners == {"a": {"old", "new"}, "b": {"new"}}


def backlog():
    queue = FairQueue(ageing=30)
    for _ in range(1000):
        queue.push("backlog", "tenant", "heavy", 0, since=0)
    assert queue.pop(now=3600) == "backlog"
    return queue


@pytest.mark.parametrize(
    ("tenant", "user", "priority", "place"),
    [("tenant", "heavy", 1, 0), ("tenant", "light", 0, 1), ("other", "heavy", -100, 1)],
)
def test_a_newcomer_does_not_wait_behind_an_old_backlog(tenant, user, priority, place):
    queue = backlog()
    queue.push("new", tenant, user, priority, since=3601)
    assert [queue.pop(now=3602 + turn) for turn in range(3)].index("new") == place


def test_a_low_priority_ages_past_a_stream_of_urgent_ones():
    queue = FairQueue(ageing=30)
    queue.push("low", "tenant", "user", 0, since=0)
    served = []
    for second in range(100):
        queue.push("urgent", "tenant", "user", 2, since=second)
        served.append(queue.pop(now=second))
    assert served.index("low") == 60


def test_the_room_for_urgent_runs_takes_no_others():
    queue = backlog()
    queue.push("urgent", "other", "user", 1, since=3600)
    assert [queue.pop(3600, urgent_only=True) for _ in range(2)] == ["urgent", None]


def test_a_step_that_gives_up_leaks_no_slot():
    gate = SlotPool(1, ageing=30)
    assert gate.enter("tenant", "user", 0) is None
    leaves_early, leaves_late, stays = (gate.enter("tenant", "user", 0) for _ in range(3))
    gate.give_up(leaves_early)
    gate.leave()
    gate.give_up(leaves_late)
    assert stays.done()
    gate.leave()
    assert gate.free == 1


def crowded(ageing):
    """One session holds all four slots, and wants ten more."""
    gate = SlotPool(4, ageing)
    turns = [gate.enter("tenant", "user", 0, "wide") for _ in range(14)]
    assert turns[:4] == [None] * 4
    return gate, turns[4:]


def test_a_sessions_share_binds_only_while_others_wait():
    gate, backlog = crowded(ageing=3600)
    others = [gate.enter("tenant", "user", 0, session) for session in "ab"]
    for _ in others:
        gate.leave("wide")
    assert ([turn.done() for turn in others], any(turn.done() for turn in backlog)) == ([True, True], False)
    for session in "ab":
        gate.leave(session)
    assert [turn.done() for turn in backlog[:3]] == [True, True, False]


def test_a_backlog_moves_although_others_always_wait():
    gate, backlog = crowded(ageing=0)
    for session in range(5):
        gate.enter("tenant", f"user {session}", 0, session)
    holder = "wide"
    for session in range(7):
        gate.enter("tenant", f"user {session + 5}", 0, session + 5)
        gate.leave(holder)
        holder = session
    assert backlog[0].done()


@pytest.mark.parametrize("seed", range(10))
def test_no_slot_is_lost_or_left_unused_in_any_order_of_events(seed):
    gate, dice, steps = SlotPool(5, ageing=seed % 2 * 3600), random.Random(seed), []
    for event in range(1000):
        if event < 500 and (not steps or dice.random() < 0.6):
            session = dice.choice("aaabc")
            steps.append((gate.enter("tenant", "user", dice.randrange(2), session), session))
        elif steps:
            turn, session = steps.pop(dice.randrange(len(steps)))
            gate.give_up(turn, session) if turn else gate.leave(session)
        holding = sum(turn is None or turn.done() for turn, _ in steps)
        assert (holding, gate.free, gate.waiting) == (min(5, len(steps)), 5 - holding, len(steps) - holding)
