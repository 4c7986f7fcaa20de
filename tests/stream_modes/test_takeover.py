"""What the `tools` mode shows when a run changes hands in mid-call. tests/http/test_streams.py kills a scheduler."""

from stepwell_scheduler.http_api.parts import Parts

CLAIM = None


def call(id, *events, task="first", by_model=True):
    def data(event):
        if event in ("started", "finished"):
            return {"event": f"tool-{event}", "tool_call_id": id}
        return {"event": "tool-output-delta", "tool_call_id": id, "delta": event}

    return [{"part": "tools", "data": data(event), "by_model": by_model, "task": task} for event in events]


def shown(*records):
    parts = Parts("run")
    made = [part.data for one in records for part in (parts.record((), one) if one else parts.begin_claim())]
    return [f"{data['tool_call_id']} {data.get('delta') or data['event'].removeprefix('tool-')}" for data in made]


def test_a_call_that_runs_again_goes_on_where_it_was_cut_off():
    first, second = call("a", "started", "la"), call("a", "started", "la", "la")
    third = call("a", "started", "la", "la", "di", "finished")

    assert shown(CLAIM, *first, CLAIM, *second, CLAIM, *third) == ["a started", "a la", "a la", "a di", "a finished"]


def test_a_later_call_may_have_the_same_id():
    records = [*call("0", "started", "finished"), CLAIM, *call("0", "started", "finished", task="second")]

    assert shown(*records) == ["0 started", "0 finished"] * 2


def test_a_nodes_own_call_is_ended_since_its_next_try_has_another_id():
    records = [*call("a", "started", by_model=False), CLAIM, *call("b", "started", "finished", by_model=False)]

    assert shown(*records) == ["a started", "a error", "b started", "b finished"]
