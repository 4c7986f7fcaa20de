"""A trial in which too little happened must not pass."""

from chaos.coverage import exercise_shortfalls, shortfalls
from chaos.plans import Plan
from tests.chaos.story import STEPS, Story


def test_a_trial_needs_failovers_deploys_http_users_and_both_kinds_of_commit():
    story = Story()
    for turn in range(2, 50):
        story.add_turn(Plan("s", turn, STEPS))
    records = [*story.records, *40 * [{"type": "fault"}]]
    assert len(lacking := exercise_shortfalls(records)) == 11
    assert set(lacking) - set(exercise_shortfalls([*records, *2 * [{"type": "promoted", "time": 12}]])) == {
        "0 failovers, where 2 are needed",
        "0 runs that went through a failover, where 2 are needed",
    }


def moved(service, process, out, back):
    return {"type": "moved", "service": service, "process": process, "out": out, "in": back}


def test_a_trial_needs_moves_each_way_in_proportion_to_its_runs():
    records = [{"type": "read", "when": "before"}, *120 * [{"type": "accepted"}], moved("toolgateway", 1, 3, 3)]
    records += [moved("state", 1, 1, 1), moved("state", 1, 3, 2)]
    assert "0 steers that joined a run, where 1 are needed" in shortfalls(records)
    records.append({"type": "joined"})
    assert shortfalls(records) == ["2 moves in by state, where 3 are needed"]
    assert shortfalls([*records, moved("state", 2, 0, 1)]) == []


def test_a_long_trial_needs_each_kind_of_meeting_and_the_loss_of_redis():
    records = [*500 * [{"type": "accepted"}], moved("state", 1, 99, 99), moved("toolgateway", 1, 99, 99)]
    lacking = set(shortfalls(records))
    assert "0 sessions read before the loss of Redis, where 1 are needed" in lacking
    assert lacking - set(shortfalls([*records, {"type": "met", "place": "moving", "action": "deletion"}])) == {
        "0 times that a deletion met a session moving, where 1 are needed"
    }
