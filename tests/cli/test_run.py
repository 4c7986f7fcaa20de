import json
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.talking import NO_RUN, paying, running, saying
from tests.support.ports import refusing_address

STEPWELL = [sys.executable, "-m", "stepwell"]


def suggestions(ending):
    return [shlex.split(line) for line in re.findall(r"(?m)^  \S+ stepwell (.*)", ending.err)]


def test_the_answer_goes_to_stdout_and_the_rest_to_stderr(cli, tmp_path):
    ending = cli("run", "chat", f"pay {tmp_path}")

    assert (ending.status, ending.out) == (0, "You said: paid\n")
    assert re.fullmatch(r"\[tool pay\]\n\[run \S+, session \S+: 3 steps, \d+ tokens .*\]\n", ending.err)


def test_a_models_text_cannot_drive_the_terminal(cli):
    text = "\x1b[2J[bold]\x9b\u202e雪"
    streamed, as_json = cli("run", "chat", text, "--session", text), cli("run", "chat", text, "--json")
    run = as_json.json()

    assert streamed.out == "You said: \\x1b[2J[bold]\\x9b\\u202e雪\n"
    assert run["output"]["messages"][0]["content"] == text
    for ending in (streamed, as_json, cli("trace", run["id"]), cli("runs"), cli("sessions")):
        assert not re.search("[\x1b\x9b\u202e]", ending.out + ending.err)


def test_json_comes_in_place_from_a_file_or_from_stdin(cli, tmp_path):
    (tmp_path / "input.json").write_bytes('{\r\n"value": "é"}\r\n'.encode("utf-8-sig"))
    options = ["--context", '{"a": 1}', "--run-config", '{"configurable": {"colour": "red"}}']
    expected = {"value": "é", "other": [{"a": 1, "colour": "red"}, "red"]}

    assert cli("run", "echo", "--input", '{"value": "é"}', *options).json() == expected
    assert cli("run", "echo", "--input", f"@{tmp_path}/input.json", *options).json() == expected
    piped = subprocess.check_output(
        [*STEPWELL, "run", "echo", "--input", "-", *options], input='{"value": "é"}'.encode()
    )
    assert json.loads(piped) == expected


def test_a_detached_run_can_be_awaited_watched_shown_and_listed(cli, tmp_path):
    run = cli(
        "run", "chat", "hello", "--detach", "--session", tmp_path, "--user", "ada", "--priority", "-5"
    ).out.strip()

    assert cli("runs", "wait", run).out == cli("runs", "watch", run).out == "You said: hello\n"
    assert json.loads(cli("runs", "watch", run, "--json").out.splitlines()[-1])["state"] == "SUCCEEDED"
    assert re.search(r"user +ada\nstate +SUCCEEDED\npriority +-5\n(?s:.*)You said: hello", cli("runs", "show", run).out)
    assert cli("runs", "--session", tmp_path).out.splitlines()[1].split()[:3] == [run, "chat", "SUCCEEDED"]
    assert cli("runs", "list", "--session", tmp_path, "--state", "failed", "--json").json() == []


def test_a_pause_exits_with_3_and_its_suggestions_work(cli):
    first = cli("run", "ask", "--input", "{}")
    assert (first.status, first.out) == (3, "")
    assert "asks: First?" in first.err
    second = cli(*suggestions(first)[0])
    assert second.status == 3
    last = cli(*suggestions(second)[1])

    assert (last.status, last.json()) == (0, {"value": "ANSWER", "other": True})


def test_several_questions_are_answered_by_id(cli):
    (resume,) = suggestions(cli("run", "ask_both", "--input", "{}"))

    assert cli(*resume).json() == {"value": "ANSWER", "other": "ANSWER"}


def test_a_failure_is_one_line_and_can_be_shown_and_retried(cli, tmp_path):
    line = cli("run", "fragile", "--input", json.dumps({"value": str(tmp_path / "file")})).error()
    run = re.match(r"error: run (\S+) failed with FileNotFoundError", line)[1]
    assert "in read_file" in cli("runs", "show", run).out
    assert "The run failed: FileNotFoundError" in cli("trace", run).out
    (tmp_path / "file").write_text("here now")

    assert cli("runs", "retry", run).json()["other"] == "here now"


def test_a_run_past_its_deadline_fails(cli, tmp_path):
    ending = cli("run", "gated", "--input", json.dumps({"value": str(tmp_path / "gate")}), "--timeout", "50ms")

    assert "failed with TIMEOUT" in ending.error()


def test_runs_are_paused_and_cancelled(cli, stepwell, tmp_path):
    delayed = cli("run", "chat", "later", "--delay", "1h", "--detach").out.strip()
    assert "has not stopped" in cli("runs", "wait", delayed, "--timeout", "10ms").error()
    assert cli("runs", "cancel", delayed).out == f"Run {delayed} is CANCELLED.\n"
    assert "was cancelled" in cli("runs", "wait", delayed).error()

    gated = running(stepwell.client.submit("gated", {"value": str(tmp_path / "gate")}))
    gated.pause()
    (tmp_path / "gate").touch()
    assert cli("runs", "pause", gated.id).out == f"Run {gated.id} is PAUSED (REQUESTED).\n"
    assert cli("runs", "resume", gated.id).json()["other"] == "done"


@pytest.mark.usefixtures("heeding_sigint")
def test_ctrl_c_stops_the_watching_and_not_the_run(cli, stepwell, tmp_path):
    ahead = paying(stepwell.client, tmp_path / "gate")
    command = [*STEPWELL, "run", "chat", "next", "--session", ahead.session]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert f"waiting behind run {ahead.id}" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            advice = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    (tmp_path / "gate").touch()

    assert process.returncode == 130
    assert cli("runs", "watch", re.search(r"runs watch (\S+)", advice)[1]).out == "You said: next\n"


def test_the_trace_shows_each_step(cli, stepwell, tmp_path):
    run = stepwell.client.submit("chat", saying(f"pay {tmp_path}"))
    run.wait(30)
    shown = cli("trace", run.id).out

    assert re.findall(r"(?m)^\d\. (\w+ \w+)", shown) == ["model scripted", "tool pay", "model scripted"]
    assert "(2 earlier) tool: paid" in shown
    assert cli("trace", run.id, "--full").out.count(f"human: pay {tmp_path}") == 2
    assert [step["kind"] for step in cli("trace", run.id, "--json").json()["steps"]] == ["MODEL", "TOOL", "MODEL"]
    assert cli("runs", "calls", run.id).out.splitlines()[1].split()[1:4] == ["pay", "write", "FINISHED"]


def test_the_ring_names_a_sessions_owner(cli, stepwell):
    assert cli("ring").out.splitlines()[1].split()[:4] == ["scheduler-0", stepwell.address, "serving", "256"]
    assert cli("ring", "--session", "s1", "--json").json()["session_owner"] == "scheduler-0"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["run", "caht", "hello"], 1, "chat"),
        (["run", "chat"], 2, "either a TEXT, or its whole input with --input JSON; see `stepwell run --help`"),
        (["run", "chat", "--input", "{a: 1}"], 1, "--input is not valid JSON"),
        (["run", "chat", "--input", "@absent.json"], 1, "cannot read absent.json"),
        (["run", "chat", "--input", "[" * 101 + "]" * 101], 1, "nested more than 100"),
        (["run", "chat", "x" * 2**24], 1, "over the limit"),
        (["run", "chat", "hello", "--timeout", "soon"], 1, "--timeout: 'soon' is not a duration"),
        (["run", "chat", "hello", "--session", ""], 1, "id is empty"),
        (["run", "chat", "hello", "--session", "s" * 257], 1, "the limit is 256"),
        (["run", "chat", "hello", "--session", "\udcff"], 1, "UTF-8"),
        (["run", "chat", "hello", "--run-config", '{"configurable": {"thread_id": "x"}}'], 1, "thread_id"),
        (["run", "chat", "hello", "--priority", "high"], 2, "see `stepwell run --help`"),
        (["rnu"], 2, "No such command"),
        (["runs", "--state", "done"], 1, "choose from: queued"),
        (["runs", "show", NO_RUN], 1, NO_RUN),
        (["runs", "resume", NO_RUN, "yes", "--value", "true"], 2, "only one of"),
        (["runs", "settle", NO_RUN, "call"], 2, "exactly one of"),
        (["trace", "seven"], 1, "is a UUID"),
        (["sessions", "delete", "nobody"], 1, "nobody"),
        (["sessions", "set", "s", "stage"], 1, "NAME=TEXT"),
    ],
)
def test_bad_input_gets_one_line(cli, words, status, cause):
    ending = cli(*words)

    assert cause in ending.error()
    assert ending.status == status


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_gets_one_line(cli):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*STEPWELL, "ring"], stdout=full, stderr=subprocess.PIPE, text=True)

    assert result.returncode != 0
    assert result.stderr.startswith("error: [Errno 28] No space left on device\n")
    assert "Traceback" not in result.stderr


def test_a_missing_server_gets_one_line(cli, monkeypatch):
    with refusing_address() as address:
        monkeypatch.setenv("STEPWELL_ADDRESS", address)
        assert "start it with `stepwell dev`" in cli("run", "chat", "hello").error()
