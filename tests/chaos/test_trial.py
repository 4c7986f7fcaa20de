import asyncio
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from chaos.faults import SqlOutages, draw_faults
from chaos.history import read_history, sessions_of
from chaos.plans import conversation

PROCESSES = ["redis", "scheduler-0", "scheduler-1", "state", "toolgateway", "observer"]
LINKS = ["scheduler-0>state", "scheduler-1>state", "state>redis"]


def chaos(*arguments):
    command = [sys.executable, "-m", "chaos", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=110)


@pytest.mark.slow
def test_a_short_trial_keeps_every_promise_and_a_tampered_history_does_not(tmp_path):
    out = tmp_path / "trial"
    done = chaos("--seed", 1, "--runs", 40, "--faults", 6, "--schedulers", 2, "--users", 8, "--out", out)
    assert done.returncode == 0, done.stdout + done.stderr
    records = read_history(history := out / "history.jsonl")
    turns = [turn for session in sessions_of(records) for turn in session]
    assert len(turns) >= 40
    assert all(turn.watched and turn.audited for turn in turns)
    assert sum(record["type"] == "mended" for record in records) == 6
    assert {"promoted", "deployed", "streamed", "resumed"} <= {record["type"] for record in records}
    assert {"outage", "searched", "remains", "wiped", "steered", "joined"} <= {record["type"] for record in records}

    lines = history.read_text().splitlines(keepends=True)
    history.write_text("".join(lines + 3 * [line for line in lines if '"tool": "charge"' in line]))
    checked = chaos("--check", history)
    assert checked.returncode == 1
    assert "NoRepeatedEffect  BROKEN" in checked.stdout


def test_the_seed_decides_the_conversations_and_the_faults():
    def drawn(seed):
        return conversation("s", random.Random(seed)), draw_faults(seed, 20, PROCESSES, LINKS)

    assert drawn(1) == drawn(1)
    assert all(one != other for one, other in zip(drawn(1), drawn(2), strict=True))


def test_a_long_trial_gives_every_signal_to_every_service():
    faults = {(fault.action, fault.target.partition("-")[0]) for fault in draw_faults(7, 40, PROCESSES, LINKS)}
    services = {name.partition("-")[0] for name in PROCESSES}
    assert faults >= {(action, service) for action in ("kill", "freeze", "terminate") for service in services}


def test_postgresql_and_the_links_to_it_get_every_fault():
    faults = draw_faults(7, 28, [*PROCESSES, "postgresql"], [*LINKS, "state>postgresql"])
    assert {(fault.action, fault.target) for fault in faults if "postgresql" in fault.target} == {
        *((action, "postgresql") for action in ("kill", "freeze", "terminate")),
        *((action, "state>postgresql") for action in ("cut", "stall", "mute")),
    }


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--schedulers", 1], "at least 2"),
        (["--check", "pyproject.toml"], "cannot read a history"),
        (["--check", "/dev/null"], "it has no run"),
        (["--out", "chaos"], "pass another --out"),
    ],
)
def test_bad_arguments_get_one_clear_error(arguments, complaint):
    done = chaos(*arguments)
    assert done.returncode == 2
    assert complaint in done.stderr.splitlines()[-1]


async def test_an_outage_of_sql_waits_for_as_long_as_the_one_before_it_lasted():
    outages, starts = SqlOutages(), []

    async def outage():
        async with outages.take_turn():
            starts.append(time.monotonic())
            await asyncio.sleep(0.05)

    await asyncio.gather(outage(), outage())
    assert starts[1] - starts[0] > 0.09
