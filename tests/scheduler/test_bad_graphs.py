"""One graph that hangs, blocks or crashes does not take the others with it, and the operator is told where it is."""

import re

import pytest

from tests.support.deployments import ForkedDeployment
from tests.support.probing import say
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.processes("its graphs leave threads that never end")]

GRAPH = """
import asyncio, os, pathlib, time
from typing import TypedDict
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

@tool
async def pay(name: str) -> str:
    "Pay."
    with open("ledger", "a") as ledger:
        ledger.write(name + "\\n")
    await asyncio.sleep(0.5)
    return "paid"

class State(TypedDict):
    name: str

async def until(name):
    while not pathlib.Path(name).exists():
        await asyncio.sleep(0.02)

async def block(state):
    time.sleep(3600)

async def crash(state):
    # The first crash comes before any checkpoint has been stored.
    if pathlib.Path("crashed").exists():
        await asyncio.sleep(0.3)
    pathlib.Path("crashed").touch()
    os._exit(1)

async def wait(state):
    await until("crashed")

async def write(state):
    await pay.ainvoke({"name": state["name"]})

def line(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()

blocker, crasher, payer = line(block), line(crash), line(wait, write)
"""
CONFIG = """
[scheduler]
lease = "2s"
block_timeout = "2s"
[queue]
crash_limit = 3
[agents]
blocker = { graph = "bad.py:blocker" }
crasher = { graph = "bad.py:crasher" }
payer = { graph = "bad.py:payer" }
"""


@pytest.fixture
def stepwell(tmp_path):
    (tmp_path / "bad.py").write_text(GRAPH)
    (tmp_path / "stepwell.toml").write_text(CONFIG)
    with ForkedDeployment(tmp_path / "stepwell.toml") as deployment:
        yield deployment


def test_a_node_that_blocks_the_loop_fails_and_the_others_go_on(stepwell, tmp_path):
    neighbour = stepwell.client.submit("payer", {"name": "ann"})
    until(lambda: neighbour.get().state == "RUNNING")
    error = stepwell.client.submit("blocker", {"name": ""}).wait(60).error
    (tmp_path / "crashed").touch()

    assert error.type == "BlockedEventLoop"
    assert re.search(r"bad\.py:\d+ in block", error.message)
    assert re.search(r"loop is blocked.*blocker.*bad\.py:\d+ in block", stepwell.log())
    done = neighbour.wait(60)
    assert (done.state, done.attempt) == ("SUCCEEDED", 1)


def test_a_node_that_kills_its_process_cuts_off_no_later_write(stepwell, tmp_path):
    neighbours = [stepwell.client.submit("payer", {"name": str(number)}) for number in range(10)]
    culprit = stepwell.client.submit("crasher", {"name": ""})

    assert culprit.wait(120).reason == "CRASH_LIMIT"
    assert [run.wait(60).state for run in neighbours] == ["SUCCEEDED"] * 10
    assert sorted((tmp_path / "ledger").read_text().split()) == list("0123456789")
    assert re.search(r"ends its scheduler.*crasher.*bad\.py:\d+ in crash", stepwell.log())


def test_a_write_that_never_returns_is_shown_as_overdue_and_then_as_unknown(chat, deployment):
    run = chat.submit("hanging", say([["hang", {}]]))
    notice = next(event.data for event in run.events() if event.kind == "NOTICE")

    assert notice["message"].startswith("the tool hang is overdue")
    assert run.wait(30).reason == "OUTCOME_UNKNOWN"
    assert re.search(r"hang is overdue.*hanging.*bulk\.py:\d+ in hang", deployment.log())


def test_a_read_that_never_returns_fails_its_run_and_names_its_line(chat):
    run = chat.submit("hanging", say([["hang_on_a_thread", {}]]))
    until(lambda: run.get().activity == "OVERDUE")
    failed = run.wait(30)

    assert (failed.reason, failed.error.type) == ("TIMEOUT", "Stalled")
    assert re.search(r"bulk\.py:\d+ in hang_on_a_thread", failed.error.traceback)


def test_a_long_node_that_reports_progress_is_left_alone(chat):
    assert chat.run("reporting", {}).output["notes"] == "done"
