import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.ports import refusing_address
from tests.support.waiting import until


def bench_sessions(stepwell):
    return [session.id for session in stepwell.client.sessions() if session.id.startswith("bench-")]


def test_it_warns_first_then_reports_speed_and_removes_only_its_sessions(cli, stepwell):
    kept = cli("run", "chat", "hello", "--json").json()

    ending = cli("bench", "chat", "hello", "--runs", 7, "--at-once", 3, "--json")
    report = ending.json()

    assert ending.status == 0
    assert re.fullmatch(
        r"Starting 7 real runs of chat at \S+, 3 at once\. They call its models and tools.*\n", ending.err
    )
    assert (report["endings"], report["steps"]) == ({"SUCCEEDED": 7}, 7)
    assert report["total_tokens"] == 7 * kept["usage"]["total_tokens"]
    assert report["runs_per_second"] == pytest.approx(7 / report["seconds"])
    latency = report["latency_ms"]
    assert 0 < latency["p50"] < latency["p90"] == latency["p99"] == latency["max"] < 1000 * report["seconds"]
    assert bench_sessions(stepwell) == []
    assert stepwell.client.session(kept["session"]).get().last_run_id == kept["id"]


def test_the_report_reads_as_text(cli):
    lines = cli("bench", "echo", "--input", "{}", "--runs", 2).out.splitlines()

    assert lines[0].startswith("2 of 2 runs succeeded in ")
    assert [line.split()[0] for line in lines[1:]] == ["Throughput", "Latency", "Used", "Ended"]


def test_failed_runs_give_their_cause_and_no_speed(cli):
    ending = cli("bench", "fragile", "--input", '{"value": "no-such-file"}', "--runs", 3)

    assert ending.status == 1
    assert re.search(r"Ended +3 FAILED \(ERROR\), first with FileNotFoundError: .*no-such-file", ending.out)
    assert "Latency" not in ending.out


def test_paused_runs_are_counted_and_removed(cli, stepwell):
    ending = cli("bench", "ask", "--input", "{}", "--runs", 2, "--json")

    assert (ending.status, ending.json()["endings"]) == (1, {"PAUSED (INTERRUPT)": 2})
    assert (ending.json()["runs_per_second"], ending.json()["latency_ms"]) == (0, None)
    assert bench_sessions(stepwell) == []


def test_ctrl_c_removes_the_runs_under_way(stepwell, tmp_path, heeding_sigint):
    words = ["bench", "gated", "--input", f'{{"value": "{tmp_path}/never"}}', "--runs", "50", "--at-once", "3"]
    env = os.environ | {"STEPWELL_ADDRESS": stepwell.address}
    with subprocess.Popen([sys.executable, "-m", "stepwell", *words], env=env, stderr=subprocess.PIPE) as bench:
        try:
            until(lambda: len(bench_sessions(stepwell)) == 3)
        finally:
            bench.send_signal(signal.SIGINT)
        _, err = bench.communicate(timeout=60)

    assert (bench.returncode, len(err.splitlines())) == (130, 1)
    assert bench_sessions(stepwell) == []


def test_an_unknown_agent_is_one_error_and_no_report(cli):
    ending = cli("bench", "nobody", "hello")

    assert (ending.status, ending.out) == (1, "")
    assert re.fullmatch(r"Starting .*\nerror: .*nobody.*chat.*\n", ending.err)


def test_bad_options_and_a_wrong_address_are_refused_before_any_run(cli, monkeypatch):
    assert "either a TEXT" in cli("bench", "chat").error()
    assert "--runs" in cli("bench", "chat", "hello", "--runs", 0).error()
    assert "--at-once" in cli("bench", "chat", "hello", "--at-once", 10**6).error()
    with refusing_address() as address:
        monkeypatch.setenv("STEPWELL_ADDRESS", address)
        assert address in cli("bench", "chat", "hello").error()
