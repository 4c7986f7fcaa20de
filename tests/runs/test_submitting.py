"""Segments' ids, batches and durability, by each way in."""

import json
import uuid

import pytest

from stepwell import errors
from tests.runs.jobs import YES, job, refusal, resumed


class TestIds:
    def test_each_resume_has_one_uuid_wherever_it_shows(self, sdk, thread):
        ids = resumed(sdk, thread, asks=2)
        state = sdk.threads.get_state(thread)

        assert [str(uuid.UUID(id)) for id in ids] == ids
        assert len(set(ids)) == 3
        assert state["values"]["log"][1] == state["metadata"]["run_id"] == ids[2]
        assert next(sdk.runs.join_stream(thread, ids[1])).data["run_id"] == ids[1]

    def test_an_earlier_runs_segment_is_found_by_its_uuid_and_by_its_older_form(self, sdk, thread):
        first, second = resumed(sdk, thread)
        sdk.runs.wait(thread, "clerk", input=job())

        assert sdk.runs.get(thread, second)["run_id"] == sdk.runs.get(thread, f"{first}.2")["run_id"] == second
        assert refusal(sdk.runs.get, thread, second[:33] + "3" + second[34:])[0] == 404
        assert refusal(sdk.runs.get, sdk.threads.create()["thread_id"], second)[0] == 404

    def test_a_segments_uuid_finds_its_run_in_every_service_and_the_cli(self, sdk, grpc, runs, thread):
        first, second = resumed(sdk, thread)
        grpc.set_budget("run", second, tokens=5)

        assert {grpc.run(second).wait(60).id, grpc.run(second).trace().run.id} == {first}
        assert runs("show", second, "--json").json()["id"] == first
        assert grpc.budget("run", first).tokens == 5

    def test_another_user_and_another_tenant_learn_nothing_from_it(self, stepwell, user):
        ann, _ = user("ann")
        _, second = resumed(ann, ann.threads.create()["thread_id"])

        for client in (user("bob")[1], stepwell.client):
            with pytest.raises(errors.RunNotFound, match=f"^no run '{second}'$"):
                client.run(second).get()


class TestBatches:
    def test_each_member_runs_on_a_thread_of_its_own(self, sdk):
        members = [{"assistant_id": "clerk", "input": job(), "metadata": {"n": n}} for n in range(3)]

        made = sdk.runs.create_batch(members)

        assert [run["metadata"]["n"] for run in made] == [0, 1, 2]
        assert [sdk.runs.join(run["thread_id"], run["run_id"])["log"] for run in made] == [["worked", "done"]] * 3

    @pytest.mark.parametrize(
        ("bad", "named"),
        [
            ({"assistant_id": "nobody"}, "nobody"),
            ({"durability": "never"}, "durability"),
            ({"thread_id": "t"}, "thread_id"),
            ({"interrupt_before": ["nowhere"]}, "nowhere"),
            ({"config": {"recursion_limit": 0}}, "recursion_limit"),
            ({"checkpoint_id": str(uuid.uuid4())}, "checkpoint"),
            ({"input": None}, "input"),
        ],
    )
    def test_a_bad_member_is_named_and_nothing_is_stored(self, sdk, grpc, bad, named):
        good = {"assistant_id": "clerk", "input": job()}

        status, detail = refusal(sdk.runs.create_batch, [good, good | bad, good])

        assert (status, detail[:9], named in detail) == (422, "runs[1]: ", True)
        assert grpc.count_runs() == grpc.count_sessions() == 0

    @pytest.mark.parametrize("body", [[], [7], {"assistant_id": "clerk"}, [{}] * 1001])
    def test_a_body_that_is_no_batch_is_refused(self, sdk, body):
        assert refusal(sdk.http.post, "/runs/batch", json=body)[0] == 422

    def test_a_member_may_name_its_assistant_twice_as_the_javascript_sdk_does(self, sdk):
        (run,) = sdk.runs.create_batch([{"assistant_id": "clerk", "assistantId": "clerk", "input": job()}])

        assert sdk.runs.join(run["thread_id"], run["run_id"])["log"] == ["worked", "done"]

    def test_a_batch_keeps_its_order_in_a_session_and_is_safe_to_repeat(self, grpc):
        members = [
            {"agent": "clerk", "input": job() | {"log": [n]}, "session": "s", "request_id": str(n)} for n in range(3)
        ]

        first, again = grpc.submit_batch(members), grpc.submit_batch(members)

        assert [one.id for one in first] == [one.id for one in again]
        assert first[-1].wait(60).output["log"][::3] == [0, 1, 2]

    def test_a_member_that_cannot_be_stored_leaves_those_before_it(self, grpc, gate):
        member = {"agent": "clerk", "input": job(gate=gate), "session": "s", "if_busy": "reject"}

        with pytest.raises(errors.SessionBusy, match=r"^runs\[1\]: "):
            grpc.submit_batch([member] * 3)

        assert grpc.count_runs() == 1

    def test_over_http_a_full_queue_cancels_those_before_it(self, sdk, grpc):
        member = {"assistant_id": "clerk", "input": job(), "after_seconds": 600}

        status, detail = refusal(sdk.runs.create_batch, [member] * 21)

        assert (status, detail[:10]) == (429, "runs[20]: ")
        assert grpc.count_runs() == grpc.count_runs(state="cancelled") == 20

    def test_an_end_user_cannot_slip_in_a_run_for_another(self, user, grpc):
        member = {"agent": "clerk", "input": job()}

        with pytest.raises(errors.PermissionDenied, match=r"^runs\[1\]: "):
            user("ann")[1].submit_batch([member, member | {"user": "bob"}])

        assert grpc.count_runs() == 0

    def test_the_cli_queues_a_list_and_names_a_wrong_field(self, runs, grpc):
        member = {"agent": "clerk", "input": job(), "durability": "exit"}

        assert "runs[1]: priority" in runs("batch", json.dumps([member, member | {"priority": "high"}])).error()
        ids = runs("batch", json.dumps([member, member])).out.split()

        assert [grpc.run(id).wait(60).state for id in ids] == ["SUCCEEDED"] * 2 == [one.state for one in grpc.runs()]


class TestDurability:
    @pytest.mark.parametrize(
        ("options", "steps"),
        [
            ({"durability": "sync"}, [2, 1, 0, -1]),
            ({"durability": "exit"}, [2]),
            ({"checkpoint_during": False}, [2]),
            ({"checkpoint_during": False, "durability": "async"}, [2, 1, 0, -1]),
        ],
    )
    def test_it_decides_what_the_history_shows(self, sdk, thread, options, steps):
        sdk.http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": "clerk", "input": job(), **options})

        assert [one["metadata"]["step"] for one in sdk.threads.get_history(thread)] == steps

    def test_each_stop_follows_the_one_before_it_on_any_page(self, sdk, thread):
        for request in ({"input": job()}, {"input": job(asks=1)}, {"command": YES}):
            sdk.runs.wait(thread, "clerk", durability="exit", **request)

        history = sdk.threads.get_history(thread)

        ids = [one["checkpoint_id"] for one in history]
        assert [one["metadata"]["step"] for one in history] == [6, 5, 2]
        assert [one["parent_checkpoint_id"] for one in history] == [*ids[1:], None]
        assert sdk.threads.get_history(thread, before=ids[1], limit=1) == history[2:]

    def test_a_run_by_grpc_shows_its_pause_and_its_end(self, sdk, grpc, thread):
        run = grpc.submit("clerk", job(asks=1), session=thread, durability="exit")
        run.wait(60)
        run.resume(True)
        run.wait(60)

        assert [one["metadata"]["step"] for one in sdk.threads.get_history(thread)] == [2, 1]

    def test_a_watcher_does_not_wait_for_the_exit(self, sdk, thread, gate):
        parts = sdk.runs.stream(thread, "clerk", input=job(gate=gate), stream_mode="updates", durability="exit")

        assert next(one.data for one in parts if one.event == "updates") == {"work": {"log": ["worked"]}}

    def test_going_back_past_a_write_that_the_history_hides_is_refused(self, sdk, thread, outbox):
        for what in (job(), job(mail=outbox)):
            sdk.runs.wait(thread, "clerk", input=what, durability="exit")
        earlier = sdk.threads.get_state(thread)["parent_checkpoint_id"]

        status, detail = refusal(sdk.runs.wait, thread, "clerk", input=job(mail=outbox), checkpoint_id=earlier)

        assert (status, "(mail)" in detail) == (409, True)
