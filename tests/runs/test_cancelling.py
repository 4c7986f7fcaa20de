"""Cancelling, rolling back and deleting runs, by each way in."""

import uuid

import pytest

from stepwell import errors
from tests.docs.pages import snippet
from tests.runs.jobs import YES, ids_in, job, log_of, refusal, resumed, start_and_hold
from tests.support.waiting import until


def test_the_guides_example_cancels_its_batch_and_deletes_a_run(stepwell, key, grpc, monkeypatch):
    monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
    monkeypatch.setenv("STEPWELL_API_KEY", key)

    snippet("docs/guides/runs.md", "submit_batch").execute({'"support"': '"clerk"'})

    assert [run.state for run in grpc.runs()] == ["CANCELLED"]


class TestCancellingMany:
    def test_by_status(self, sdk, grpc, thread, gate):
        sdk.runs.wait(paused := sdk.threads.create()["thread_id"], "clerk", input=job(asks=1))
        running = start_and_hold(sdk, thread, gate)
        pending = [sdk.runs.create(thread, "clerk", input=job())["run_id"] for _ in range(2)]

        sdk.runs.cancel_many(status="pending")
        assert [grpc.run(id).get().state for id in (running, *pending)] == ["RUNNING", "CANCELLED", "CANCELLED"]
        sdk.runs.cancel_many(status="all")

        assert grpc.run(running).wait(60).state == "CANCELLED"
        assert refusal(sdk.runs.cancel_many, status="all")[0] == 404
        assert sdk.threads.get(paused)["status"] == "interrupted"

    def test_by_ids_it_passes_over_what_is_missing_or_of_another_thread(self, sdk, grpc, thread):
        here, spared, there = (
            sdk.runs.create(one, "clerk", input=job(), after_seconds=600)["run_id"] for one in (thread, thread, None)
        )

        sdk.runs.cancel_many(thread_id=thread, run_ids=[here, there, str(uuid.uuid4()), "nonsense"])

        assert [grpc.run(id).get().state for id in (here, spared, there)] == ["CANCELLED", "QUEUED", "QUEUED"]

    def test_an_end_user_reaches_only_its_own(self, user, grpc):
        (sdk, ann), (_, bob) = user("ann"), user("bob")
        own, other = (one.submit("clerk", job(), delay=600).id for one in (ann, bob))

        assert ann.cancel_runs([other]) == []
        sdk.runs.cancel_many(status="all")
        with pytest.raises(errors.RunNotFound):
            ann.run(other).delete()

        assert [grpc.run(id).get().state for id in (own, other)] == ["CANCELLED", "QUEUED"]

    @pytest.mark.parametrize(
        "body", [{}, {"run_ids": ["a"]}, {"status": "all", "thread_id": "t"}, {"status": "done"}, {"thread_id": "t"}]
    )
    def test_a_request_that_does_not_say_which_is_refused(self, sdk, body):
        status, detail = refusal(sdk.http.post, "/runs/cancel", json=body)

        assert (status, "status" in detail) == (422, True)

    def test_the_cli_cancels_paused_runs_of_one_session(self, runs, grpc):
        wanted, spared = (grpc.submit("clerk", job(asks=1)).wait(60) for _ in range(2))

        assert "SUCCEEDED" in runs("cancel", "--state", "succeeded").error()
        assert runs("cancel", "--state", "paused", "--session", wanted.session).out.split() == [wanted.id]

        assert [one.id for one in grpc.runs(state="paused")] == [spared.id]


class TestRollingBack:
    def test_the_thread_is_at_once_as_it_was_and_the_run_is_gone(self, sdk, thread, gate):
        sdk.runs.wait(thread, "clerk", input=job(attributes={"mood": "calm"}))
        before, history = ids_in(sdk, thread), sdk.threads.get_history(thread)
        run = start_and_hold(sdk, thread, gate, attributes={"mood": "wild"})

        sdk.runs.cancel(thread, run, action="rollback")

        found = sdk.threads.get(thread)
        assert (found["status"], found["metadata"]["mood"]) == ("idle", "calm")
        assert (ids_in(sdk, thread), sdk.threads.get_history(thread)) == (before, history)
        assert sdk.runs.wait(thread, "clerk", input=job())["log"] == ["worked", "done"] * 2

    @pytest.mark.parametrize("earlier_runs", [0, 1])
    def test_the_next_run_gets_an_undone_writes_result(self, sdk, thread, gate, outbox, earlier_runs):
        for _ in range(earlier_runs):
            sdk.runs.wait(thread, "clerk", input=job())
        sdk.runs.cancel(thread, start_and_hold(sdk, thread, gate, mail=outbox), action="rollback")

        result = sdk.runs.wait(thread, "clerk", input=job(mail=outbox))

        assert (result["log"], outbox.read_text()) == (["worked", "done"] * earlier_runs + ["mailed", "done"], "sent\n")

    def test_a_copy_of_the_thread_asks_before_it_repeats_the_write(self, sdk, grpc, thread, gate, outbox):
        sdk.runs.wait(thread, "clerk", input=job())
        sdk.runs.cancel(thread, start_and_hold(sdk, thread, gate, mail=outbox), action="rollback")

        run = grpc.submit("clerk", job(mail=outbox), session=grpc.session(thread).fork().id).wait(60)

        assert (run.reason, outbox.read_text()) == ("APPROVAL", "sent\n")

    def test_a_childs_write_is_guarded_too(self, grpc, gate, outbox):
        run = grpc.submit("boss", job(mail=outbox, gate=gate), session="s")
        until(outbox.read_text)
        with pytest.raises(errors.WrongRunState, match="parent"):
            grpc.run(run.get().child_run_ids[0]).cancel(rollback=True)

        assert run.cancel(rollback=True).state == "CANCELLED"

        assert grpc.count_runs() == 0
        assert grpc.submit("boss", job(mail=outbox), session="s").wait(60).reason == "APPROVAL"
        assert outbox.read_text() == "sent\n"

    def test_a_run_that_waited_behind_it_starts_from_before_it(self, sdk, thread, gate):
        run = start_and_hold(sdk, thread, gate)
        behind = sdk.runs.create(thread, "clerk", input=job())["run_id"]

        sdk.runs.cancel(thread, run, action="rollback")

        assert sdk.runs.join(thread, behind)["log"] == ["worked", "done"]

    def test_many_are_rolled_back_together(self, sdk, thread, gate):
        ids = [start_and_hold(sdk, thread, gate), sdk.runs.create(thread, "clerk", input=job())["run_id"]]

        sdk.runs.cancel_many(thread_id=thread, run_ids=ids, action="rollback")

        assert ids_in(sdk, thread) == sdk.threads.get_history(thread) == []

    def test_a_paused_run_takes_the_edits_of_its_pause_with_it(self, runs, grpc):
        grpc.submit("clerk", job(), session="s")
        run = grpc.submit("clerk", job(asks=1), session="s").wait(60)
        grpc.session("s").update_state({"log": ["edited"]})

        assert "rolled back" in runs("cancel", run.id, "--rollback").out

        assert grpc.session("s").state().values["log"] == ["worked", "done"]

    def test_a_run_with_no_input_leaves_no_result_on_the_checkpoint_that_it_took_up(self, sdk, thread, gate, outbox):
        sdk.runs.wait(thread, "clerk", input=job())
        sdk.threads.update_state(thread, job(gate=gate, mail=outbox), as_node="__start__")
        before = sdk.threads.get_state(thread)
        run = sdk.runs.create(thread, "clerk")["run_id"]
        until(lambda: sdk.threads.get_state(thread)["next"] == ["finish"])

        sdk.runs.cancel(thread, run, action="rollback")

        after = sdk.threads.get_state(thread)
        assert (after["values"], after["next"]) == (before["values"], ["work"])
        gate.touch()
        assert (sdk.runs.wait(thread, "clerk")["log"][2:], outbox.read_text()) == (["mailed", "done"], "sent\n")

    def test_the_thread_goes_back_to_its_agent_and_its_assistant(self, sdk, thread, gate):
        sdk.runs.wait(thread, sdk.assistants.create("clerk")["assistant_id"], input=job())
        before = sdk.threads.get(thread)["metadata"]
        ids = [sdk.runs.create(thread, agent, input=job(gate=gate))["run_id"] for agent in ("made", "boss")]

        for id in ids:
            sdk.runs.cancel(thread, id, action="rollback")

        assert sdk.threads.get(thread)["metadata"] == before
        assert sdk.threads.count(metadata=before) == 1

    def test_a_run_that_has_ended_is_not_rolled_back(self, sdk, thread):
        sdk.runs.wait(thread, "clerk", input=job())

        assert refusal(sdk.runs.cancel, thread, ids_in(sdk, thread)[0], action="rollback")[0] == 409
        assert log_of(sdk, thread) == ["worked", "done"]


class TestDeleting:
    @pytest.mark.parametrize("agent", ["clerk", "made"])
    def test_the_run_goes_and_the_state_and_the_usage_stay(self, sdk, grpc, thread, outbox, agent):
        sdk.runs.wait(thread, agent, input=job(prompts=["hello"], mail=outbox))
        (run,) = ids_in(sdk, thread)
        grpc.run(run).trace()

        def kept():
            return sdk.threads.get_history(thread), list(grpc.usage()), sdk.threads.get(thread)["updated_at"]

        before = kept()
        sdk.runs.delete(thread, run)

        assert kept() == before
        assert (ids_in(sdk, thread), grpc.count_runs(), grpc.count_runs(tool="mail")) == ([], 0, 0)
        assert [one["tool"] for one in grpc.session(thread).export()["tool_calls_of_deleted_runs"]] == ["mail"]
        for call in ("get", "trace", "cancel", "retry", "delete"):
            with pytest.raises(errors.RunNotFound):
                getattr(grpc.run(run), call)()

    def test_its_request_id_stays_used(self, runs, grpc, outbox):
        request = {"agent": "clerk", "input": job(mail=outbox), "request_id": "once"}
        assert runs("delete", grpc.submit(**request).wait(60).id).status == 0

        with pytest.raises(errors.RequestIdReused, match="deleted"):
            grpc.submit(**request)

    def test_going_on_after_a_deleted_failure_repeats_no_write(self, sdk, thread, outbox):
        sdk.runs.wait(thread, "clerk", input=job(mail=outbox, fails=True), raise_error=False)
        sdk.runs.delete(thread, ids_in(sdk, thread)[0])
        first = sdk.threads.get_history(thread)[-1]["checkpoint_id"]

        sdk.runs.wait(thread, "clerk", raise_error=False)

        assert refusal(sdk.runs.wait, thread, "clerk", checkpoint_id=first)[0] == 409
        assert outbox.read_text() == "sent\n"

    def test_segments_go_one_at_a_time(self, sdk, grpc, thread):
        first, second = resumed(sdk, thread)

        sdk.runs.delete(thread, first)
        assert (ids_in(sdk, thread), refusal(sdk.runs.delete, thread, first)[0]) == ([second], 404)
        sdk.runs.delete(thread, second)

        assert grpc.count_runs() == 0

    def test_an_interrupt_can_be_answered_after_its_run_is_deleted(self, sdk, thread):
        sdk.runs.wait(thread, "clerk", input=job(asks=1))
        sdk.runs.delete(thread, ids_in(sdk, thread)[0])

        assert sdk.runs.wait(thread, "clerk", command=YES)["log"] == ["worked", *ids_in(sdk, thread), "done"]

    def test_a_queued_run_never_starts_and_a_running_one_is_refused(self, sdk, thread, gate):
        running = start_and_hold(sdk, thread, gate)
        sdk.runs.delete(thread, sdk.runs.create(thread, "clerk", input=job())["run_id"])

        assert refusal(sdk.runs.delete, thread, running)[0] == 409
        gate.touch()
        sdk.runs.join(thread, running)
        assert (sdk.threads.get(thread)["status"], log_of(sdk, thread)) == ("idle", ["worked", "done"])

    def test_a_childs_session_stays_closed_to_the_end_user_who_deletes_its_parent(self, user):
        _, ann = user("ann")
        run = ann.submit("boss", job())
        run.wait(60)
        (child,) = run.children()
        with pytest.raises(errors.WrongRunState, match="parent"):
            ann.run(child.id).delete()

        run.delete()

        assert (ann.count_runs(), ann.session(child.session).state().values) == (0, {})
