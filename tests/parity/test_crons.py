"""Crons, through the SDK, on both servers."""

import uuid
from datetime import UTC, datetime

LEAP_DAY, END = "0 9 29 2 *", datetime(2099, 1, 2, tzinfo=UTC)
_RUNS_OWN = ("input", "config", "context", "interrupt_before", "multitask_strategy", "stream_mode")


def described(cron):
    """Stepwell's payload holds only the run's own options, and it adds `last_tick`."""
    times = {
        name: cron[name] and datetime.fromisoformat(cron[name]).timestamp() for name in ("end_time", "next_run_date")
    }
    payload = {name: cron["payload"].get(name) for name in _RUNS_OWN}
    return {name: one for name, one in cron.items() if name != "last_tick"} | times | {"payload": payload}


def test_a_crons_life(same):
    def script(server):
        crons, thread = server.sdk.crons, server.thread()
        options = {"schedule": LEAP_DAY, "input": {"do": ""}, "metadata": {"a": 1}}
        own = crons.create("config", **options, timezone="Asia/Tokyo", end_time=END, stream_mode=["updates"])
        bound = crons.create_for_thread(thread, "config", **options, multitask_strategy="reject")
        id, answers = own["cron_id"], [own, bound]
        answers.append(crons.update(id, metadata={"b": 2}, on_run_completed="keep", config={"configurable": {"x": 1}}))
        answers.append(crons.update(id, schedule="0 10 29 2 *", end_time=None, input={"do": "other"}))
        answers.append(server.http.get(f"/runs/crons/{id}").json())
        disabled = crons.update(id, enabled=False)["enabled"]
        for cron in (own, bound):
            crons.delete(cron["cron_id"])
        return [*map(described, answers), disabled, server.http.get(f"/runs/crons/{id}").status_code]

    assert same(script)[-2:] == [False, 404]


def test_searching_and_counting(same):
    def script(server):
        crons, thread, mark = server.sdk.crons, server.thread(), {"mark": uuid.uuid4().hex}
        made = [
            crons.create("config", schedule="0 3 29 2 *", metadata=mark | {"n": 0}),
            crons.create_for_thread(thread, "config", schedule="0 1 29 2 *", metadata=mark | {"n": 1}),
            crons.create("typed", schedule="0 2 29 2 *", metadata=mark | {"n": 2}),
        ]
        searches = [{}, {"thread_id": thread}, {"assistant_id": made[2]["assistant_id"]}, {"limit": 1, "offset": 1}]
        searches += [{"sort_by": "next_run_date", "sort_order": order} for order in ("asc", "desc")]
        found = [[one["metadata"]["n"] for one in crons.search(metadata=mark, **search)] for search in searches]
        crons.update(made[0]["cron_id"], enabled=False)
        found.append(crons.search(metadata=mark, enabled=False, select=["schedule", "enabled"]))
        found.append(
            server.http.post("/runs/crons/search", json={"metadata": mark, "limit": 2}).headers["x-pagination-next"]
        )
        return [*found, crons.count(metadata=mark), crons.count(thread_id=thread)]

    assert same(script)[:6] == [[2, 1, 0], [1], [2], [1], [1, 2, 0], [0, 2, 1]]


def test_refusals(same):
    def script(server):
        good, missing = {"assistant_id": "config", "schedule": LEAP_DAY}, uuid.uuid4()
        wrong = [{"schedule": "often"}, {"timezone": "Mars/Olympus"}, {"assistant_id": str(missing)}]
        answers = [server.http.post("/runs/crons", json=good | one) for one in wrong]
        answers.append(server.http.post(f"/threads/{missing}/runs/crons", json=good))
        answers.append(server.http.post("/runs/crons/search", json={"select": ["colour"]}))
        answers.append(server.http.patch(f"/runs/crons/{missing}", json={"enabled": False}))
        answers += [server.http.delete(f"/runs/crons/{id}") for id in (missing, "7")]
        return [answer.status_code for answer in answers]

    assert same(script) == [422, 422, 404, 404, 422, 404, 404, 422]
