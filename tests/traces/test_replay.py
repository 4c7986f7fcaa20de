"""Today's graph, on what a run recorded."""

import psutil
import pytest

from stepwell._cli import execute
from stepwell.errors import InvalidArgument
from stepwell.testing import replay
from tests.support.probing import say
from tests.traces.recorded import CONFIG, approved, rerun

pytestmark = pytest.mark.processes("a replay must work in a process that has no scheduler")


def worldly(chat):
    chat.session.set_attributes({"tier": "gold"})
    return chat.run("worldly", {"messages": []}, context={"shop": "north"}, config={"configurable": {"tone": "dry"}})


def test_the_same_code_does_not_diverge_and_calls_nothing(chat):
    chat.run("forgetful", say("Earlier."))
    runs = [
        approved(chat, arguments={"amount": 9}),
        chat.run("guarded", say([["flaky", {}], ["track", {"wrong": 1}], ["track", {"order": "7"}]], "Done.")),
        chat.run("forgetful", say([["hand_off", {"text": "Hi."}]], "Done.")),
        chat.run("clerk", say([["down", {"order": "7"}]], "Done.")),
    ]
    done = {name: chat.notes(name) for name in ("model_calls", "payments", "flaky", "track")}
    results = [rerun(chat, run) for run in runs]

    assert [(one.divergence, one.calls) for one in results] == [(None, 4), (None, 5), (None, 3), (None, 3)]
    assert results[0].output["messages"][-3]["content"] == "paid 9"
    assert {name: chat.notes(name) for name in done} == done


def test_the_store_the_context_the_config_and_the_attributes_are_as_they_were(chat):
    run = worldly(chat)
    chat.session.set_attributes({"tier": "lead"})

    assert rerun(chat, run).output["result"] == [{"count": 1}, ["visits"], 7, "north", "dry", {"tier": "gold"}]


@pytest.mark.parametrize(
    ("edition", "words"),
    [
        ("arguments", 'tool quote in the node everything differs, at arguments.item\n  recorded: "kettle"\n'),
        ("more", "The recording does not have the call to the tool pay"),
        ("thread", "calls a model or a tool on a bare thread"),
        ("less", "Today's graph does not make the call to the tool quote"),
        ("output", 'The output differs, at output.result[6]\n  recorded: (nothing)\n  today:    "extra"'),
    ],
)
def test_the_first_divergence_is_named(chat, monkeypatch, edition, words):
    run = worldly(chat)
    monkeypatch.setenv("EDITION", edition)

    assert words in rerun(chat, run).divergence
    assert chat.notes("payments") == []


def test_a_changed_prompt_diverges_unless_prompts_are_ignored(chat, monkeypatch, capsys, tmp_path):
    run, file = chat.run("clerk", say([["track", {"order": "7"}]], "Done.")), tmp_path / "incident.recording"
    assert execute(["replay", run.id, f"--save={file}"]) == 0
    monkeypatch.setenv("EDITION", "prompt")
    monkeypatch.setenv("STEPWELL_ADDRESS", "127.0.0.1:1")
    command = ["replay", str(file), "--against-current", f"--config={CONFIG}"]

    assert (execute(command), execute([*command, "--ignore-prompts"])) == (1, 0)
    assert capsys.readouterr().out.splitlines() == [
        "Diverged after 0 matching calls.",
        "The call to the model in the node model differs, at messages[0].content",
        '  recorded: "You are a polite clerk."',
        '  today:    "You are a rude clerk."',
        "No divergence in 3 calls.",
    ]


def test_an_incident_is_reproduced_and_then_shown_to_be_fixed(chat, monkeypatch):
    run = chat.submit("parser", {"messages": []}).wait(60)
    before = rerun(chat, run)
    monkeypatch.setenv("EDITION", "fixed")
    after = rerun(chat, run)

    assert (before.divergence, before.error.partition(":")[0]) == (None, "ValueError")
    assert (after.error, after.output["result"]) == (None, 3)
    assert after.divergence.startswith("The run failed with ValueError")


def test_another_error_of_the_same_class_is_a_divergence(chat, monkeypatch):
    run = chat.submit("parser", {"messages": []}).wait(60)
    monkeypatch.setenv("EDITION", "broken")

    assert rerun(chat, run).divergence == "Today's graph raises ValueError: another fault"


@pytest.mark.parametrize(
    ("agent", "error"), [("racing", "ValueError"), ("spinner", "GraphRecursionError"), ("writer", "")]
)
def test_a_cut_off_branch_a_recursion_limit_and_a_files_time_are_no_divergence(chat, agent, error):
    result = rerun(chat, chat.submit(agent, {"messages": []}, config={"recursion_limit": 3}).wait(60))

    assert (result.divergence, (result.error or "").partition(":")[0]) == (None, error)


def test_a_paused_run_matches_as_far_as_it_went(chat):
    runs = [chat.client.submit(*one).wait(60) for one in [("forked", {}), ("clerk", say([["pay", {"amount": 1}]]))]]

    assert [(run.state, rerun(chat, run).divergence) for run in runs] == [("PAUSED", None)] * 2


def test_replays_leave_no_files_open(chat):
    recording = chat.client.run(worldly(chat).id).recording()
    replay(recording, CONFIG)
    before = psutil.Process().num_fds()

    assert [replay(recording, CONFIG).divergence for _ in range(10)] == [None] * 10
    assert psutil.Process().num_fds() < before + 10


def test_a_missing_file_is_not_taken_for_a_run(capsys):
    assert execute(["replay", "gone.recording", "--against-current"]) == 1
    assert "there is no file gone.recording" in capsys.readouterr().err


@pytest.mark.parametrize("content", [b"", b'{"run": 1}\r\n', b"\x08\x01"])
def test_a_file_that_is_no_recording_is_refused(tmp_path, content):
    (file := tmp_path / "other").write_bytes(content)
    with pytest.raises(InvalidArgument, match="other is not a recording"):
        replay(file, CONFIG)
