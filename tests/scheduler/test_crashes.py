"""Runs whose scheduler is killed. One crash serves them all, since each costs seconds."""

import pytest

from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy, results, say
from tests.support.waiting import until

REFUND = ["refund", {"order": 7}]
CASES = {
    "after_write": ("agent", say([REFUND], "Refunded."), "model1"),
    "buffered": ("buffered", say([["look_up", {"order": 7}]], [REFUND], "Refunded."), "model2"),
    **{name: (name, say([REFUND], "Refunded."), "model1") for name in ("unsaved", "own_thread")},
    "beside_write": ("one_node", say([REFUND, ["look_up", {"order": 7}]], "Done."), "look_up"),
    **dict.fromkeys(["happened", "failed", "again", "cancelled"], ("openai", say([REFUND], "Done."), "refund")),
    "two_writes": ("one_node", say([REFUND, ["email", {"to": "ann"}]], "Done."), "refund"),
    "idempotent": ("agent", say([["upsert", {}]], "Done."), "upsert"),
    "tell_model": ("agent", say([["notify", {}]], "Done."), "notify"),
    "fickle": ("fickle", {}, "after"),
    "catching": ("catching", {}, "after"),
    "talking": ("talking", say(), "midway"),
    "answered": ("interview", {}, "between"),
    "steps": ("steps", {}, "three"),
    "deep": (
        "deep",
        say([["write_file", {"file_path": "/a", "content": "kept"}]], [["read_file", {"file_path": "/a"}]], "."),
        "model1",
    ),
}


@pytest.fixture(scope="module")
def crashed(tmp_path_factory, openai):
    with deploy(tmp_path_factory.mktemp("probes"), env=openai.env, using=ForkedDeployment) as deployment:
        cases = {}
        for name, (agent, input, gate) in CASES.items():
            chat = Chat(deployment)
            chat.hold(gate, "email")
            cases[name] = chat, chat.submit(agent, input)
        cases["answered"][1].wait()
        cases["answered"][1].resume("once")
        for name, (chat, _) in cases.items():
            chat.reach(CASES[name][2])
        cases["two_writes"][0].reach("email")
        until(lambda: "FINISHED" in [call.state for call in cases["beside_write"][1].calls()])
        stream, watched = cases["talking"][1].events(), []
        while not "".join(event.text for event in watched).endswith("w19 "):
            watched.append(next(stream))
        deployment.kill("scheduler")
        for name, (chat, _) in cases.items():
            chat.release(CASES[name][2])
        yield cases | {"watched": [*watched, *stream]}


@pytest.mark.parametrize("case", ["after_write", "buffered", "beside_write", "unsaved", "own_thread"])
def test_a_finished_write_is_not_repeated(crashed, case):
    chat, run = crashed[case]
    done = chat.finish(run)
    assert ("refunded 7" in results(done), len(chat.notes("refunds"))) == (True, 1)
    assert done.attempt > 1


def test_a_run_continues_from_its_last_checkpoint(crashed):
    chat, run = crashed["steps"]
    assert chat.finish(run).output["log"] == ["one", "two", "three"]
    assert [len(chat.notes(node)) for node in ("one", "two", "three")] == [1, 1, 2]


@pytest.mark.parametrize(
    ("case", "verdict", "result", "refunds"),
    [
        ("happened", {"result": "it went through"}, "it went through", 1),
        ("failed", {"error": "the bank refused"}, "the bank refused", 1),
        ("again", {"run_again": True}, "refunded 7", 2),
    ],
)
def test_a_write_that_was_cut_off_waits_for_a_person(crashed, case, verdict, result, refunds):
    chat, run = crashed[case]
    paused = run.wait(60)
    assert (paused.reason, paused.unknown_call_ids) == ("OUTCOME_UNKNOWN", [chat.notes("refunds")[0]["key"]])
    run.settle(paused.unknown_call_ids[0], **verdict)
    until(lambda: run.get().segment == 2)
    assert results(chat.finish(run)) == [result]
    assert [one["key"] for one in chat.notes("refunds")] == paused.unknown_call_ids * refunds


def test_a_pause_names_every_write_that_was_cut_off(crashed):
    _, run = crashed["two_writes"]
    assert len(run.wait(60).unknown_call_ids) == 2


def test_cancelling_an_unknown_outcome_tells_the_next_run_so(crashed):
    chat, run = crashed["cancelled"]
    run.wait(60)
    run.cancel()
    assert results(chat.run("openai", say("Hello.")))[0].startswith("Outcome unknown")


def test_an_idempotent_call_runs_again_with_its_key(crashed):
    chat, run = crashed["idempotent"]
    chat.finish(run)
    assert chat.notes("upserts") == chat.notes("upserts")[:1] * 2


def test_an_unknown_outcome_can_go_to_the_model(crashed):
    chat, run = crashed["tell_model"]
    assert results(chat.finish(run))[0].startswith("Outcome unknown")
    assert len(chat.notes("notify")) == 1


def test_a_task_that_asks_for_a_different_write_pauses(crashed):
    chat, run = crashed["fickle"]
    assert run.wait(60).reason == "OUTCOME_UNKNOWN"
    assert [(call.arguments["order"], call.state) for call in run.calls()] == [(1, "FINISHED"), (2, "HELD")]
    assert len(chat.notes("refunds")) == 1


def test_a_tools_error_is_replayed_as_the_same_exception(crashed):
    chat, run = crashed["catching"]
    assert (chat.finish(run).output["notes"], len(chat.notes("charges"))) == ("declined with 51 (51)", 1)


def test_a_watcher_is_told_to_drop_the_abandoned_tokens(crashed):
    events = crashed["watched"]
    assert [event.sequence for event in events] == list(range(1, len(events) + 1))
    (reset,) = [event for event in events if event.kind == "RESET"]
    kept = "".join(event.text for event in events if event.step_id not in reset.data["step_ids"])
    assert (kept, events[-1].state) == (" ".join(f"w{number}" for number in range(40)), "SUCCEEDED")


def test_an_answer_survives_a_crash_and_answers_one_question(crashed):
    chat, run = crashed["answered"]
    assert [one.value for one in run.wait(60).interrupts] == ["second?"]
    run.resume("twice")
    assert chat.finish(run).output["value"] == ["once", "twice"]


def test_a_deep_agents_files_survive(crashed):
    chat, run = crashed["deep"]
    assert "kept" in results(chat.finish(run))[1]
