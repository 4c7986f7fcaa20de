"""A suspect waits for the writes under way, and nothing that those need waits for the suspect."""

import pytest

from stepwell_scheduler.policies.journal import quarantine
from stepwell_scheduler.runs.launcher import Launcher
from tests.support.deployments import InProcessDeployment
from tests.support.waiting import until

GRAPH = """
import asyncio, pathlib
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from stepwell.agents import arun_agent
from stepwell.tools import ToolError

LEDGER = pathlib.Path(__file__).with_name("ledger")

def note(text):
    with LEDGER.open("a") as ledger:
        ledger.write(text + "\\n")

async def wait_to_go():
    note("began")
    while not LEDGER.with_name("go").exists():
        await asyncio.sleep(0.02)

@tool
async def pay(name: str) -> str:
    "Pay."
    note(name)
    return "paid"

@tool
async def order(through: str) -> str:
    "Have another tool or a child run pay."
    await wait_to_go()
    await (pay.ainvoke({"name": "inner"}) if through == "tool" else arun_agent(through, {"name": "inner"}))
    note("ended")
    return "ordered"

@tool
async def broken(name: str) -> str:
    "Fail."
    raise ToolError("out of order", retryable=True)

@entrypoint()
async def orderer(job):
    return await order.ainvoke(job)

@entrypoint()
async def payer(job):
    return await pay.ainvoke(job)

@entrypoint()
async def leaver(job):
    ordering = asyncio.create_task(order.ainvoke({"through": "tool"}))
    while not LEDGER.read_text():
        await asyncio.sleep(0.02)
    ordering.cancel()
    await asyncio.wait([ordering])
    note("left")
    await asyncio.sleep(3600)

def ask(state):
    return {"messages": AIMessage("", tool_calls=[{"id": "1", "name": "broken", "args": {"name": "fallback"}}])}

async def wait(state):
    await wait_to_go()

nodes = [ask, ("tools", ToolNode([broken, pay])), wait]
substituter = StateGraph(MessagesState).add_sequence(nodes).set_entry_point("ask").compile()
"""
CONFIG = """
[agents]
orderer = { graph = "shop.py:orderer" }
payer = { graph = "shop.py:payer" }
suspect = { graph = "shop.py:payer" }
leaver = { graph = "shop.py:leaver" }
substituter = { graph = "shop.py:substituter" }
[tools]
order.effect = "write"
broken = { effect = "write", fallback_tool = "pay" }
"""


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Every run of the agent `suspect` counts as crashed twice, and no wait of the quarantine's runs out."""
    start = Launcher.start

    def start_as_crashed(self, claim):
        claim.crashes = 2 * (claim.run.run.agent == "suspect")
        return start(self, claim)

    monkeypatch.setattr(Launcher, "start", start_as_crashed)
    monkeypatch.setattr(quarantine, "_REPEATED_SECONDS", (3600, 3600))
    (tmp_path / "shop.py").write_text(GRAPH)
    (tmp_path / "stepwell.toml").write_text(CONFIG)
    (tmp_path / "ledger").touch()
    with InProcessDeployment(tmp_path / "stepwell.toml") as deployment:
        yield deployment.client


@pytest.fixture
def ledger(tmp_path):
    return lambda: (tmp_path / "ledger").read_text().split()


def start(client, agent, **job):
    run = client.submit(agent, job)
    until(lambda: run.get().state != "QUEUED")
    return run


def assert_is_held(run):
    with pytest.raises(TimeoutError):
        run.wait(0.5)


@pytest.mark.parametrize("through", ["tool", "payer"])
def test_a_write_that_another_needs_goes_ahead_of_a_suspect_and_others_do_not(client, ledger, tmp_path, through):
    outer = start(client, "orderer", through=through)
    until(ledger)
    suspect, other = start(client, "suspect", name="suspect"), start(client, "payer", name="other")
    assert_is_held(other)
    (tmp_path / "go").touch()

    assert [run.wait(15).state for run in (outer, suspect, other)] == ["SUCCEEDED"] * 3
    assert ledger()[:3] == ["began", "inner", "ended"]
    assert sorted(ledger()[3:]) == ["other", "suspect"]


def test_a_suspect_waits_for_a_write_that_outlasts_its_caller(client, ledger, tmp_path):
    start(client, "leaver")
    until(lambda: "left" in ledger())
    assert_is_held(suspect := start(client, "suspect", name="suspect"))
    (tmp_path / "go").touch()

    assert suspect.wait(15).state == "SUCCEEDED"
    assert ledger() == ["began", "left", "inner", "ended", "suspect"]


def test_a_suspect_does_not_wait_for_the_write_that_started_it(client, ledger, tmp_path):
    (tmp_path / "go").touch()

    assert start(client, "orderer", through="suspect").wait(15).state == "SUCCEEDED"
    assert ledger() == ["began", "inner", "ended"]


def test_a_suspect_does_not_wait_for_a_write_that_its_fallback_has_answered(client, ledger):
    start(client, "substituter", messages=[])
    until(lambda: "began" in ledger())

    assert start(client, "suspect", name="suspect").wait(15).state == "SUCCEEDED"
    assert ledger() == ["fallback", "began", "suspect"]
