"""Graphs that change, fail to load, or kill their scheduler."""

import subprocess
import sys
import textwrap

import grpc
import pytest

from stepwell import errors
from stepwell._config import load_settings
from stepwell.v1.tool_pb2 import DecideApprovalRequest
from stepwell.v1.tool_pb2_grpc import ToolServiceStub
from stepwell_scheduler.engine.agents import load_agents
from tests.support.deployments import ForkedDeployment
from tests.support.redis import free_port
from tests.support.waiting import until

pytestmark = pytest.mark.slow

GRAPH = """
import asyncio, os, pathlib
from dataclasses import dataclass
from typing import Any, TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

@dataclass
class Order:
    id: int

class State(TypedDict, total=False):
    value: Any

async def load(state):
    while state.get("value") == "wait" and not pathlib.Path("go").exists():
        await asyncio.sleep(0.02)
    if state.get("value") == "poison":
        os._exit(1)
    return {"value": Order(7)}

def approve(state):
    return {"value": [state["value"].id, interrupt("ok?")]}

graph = StateGraph(State).add_sequence([load, approve]).add_edge(START, "load").compile()
"""
CONFIG = '[scheduler]\nlease = "2s"\n[agents.shop]\ngraph = "shop.py:graph"\n'


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop.py").write_text(GRAPH)
    (tmp_path / "stepwell.toml").write_text(CONFIG)
    return tmp_path


def test_a_resume_that_the_new_version_cannot_honour_is_refused_and_loses_nothing(project):
    with ForkedDeployment(project / "stepwell.toml") as deployment:
        run = deployment.client.submit("shop", {"value": 1})
        version = run.wait(30).agent_version
        (project / "shop.py").write_text(GRAPH.replace("approve", "confirm").replace("Order", "Purchase"))
        deployment.restart("scheduler")
        with pytest.raises(errors.IncompatibleAgent, match=rf"{version}.*node 'approve' and the class shop\.Order"):
            run.resume("yes")
        (project / "shop.py").write_text(GRAPH + "# A change that does no harm.\n")
        deployment.restart("scheduler")
        run.resume("yes")
        done = run.wait(30)
        assert (done.output, done.agent_version != version) == ({"value": [7, "yes"]}, True)


def test_a_run_that_kills_its_scheduler_fails_and_its_neighbours_finish(project):
    with ForkedDeployment(project / "stepwell.toml", env={"STEPWELL_QUEUE__CRASH_LIMIT": "4"}) as deployment:
        client = deployment.client
        neighbours = [client.submit("shop", {"value": "wait"}) for _ in range(3)]
        poison = client.submit("shop", {"value": "poison"})
        until(lambda: poison.get().attempt >= 3, timeout=60)
        (project / "go").touch()
        assert poison.wait(90).reason == "CRASH_LIMIT"
        assert [run.wait(30).reason for run in neighbours] == ["INTERRUPT"] * 3


def test_an_agent_that_only_a_newer_scheduler_has_is_served_through_any(project):
    with ForkedDeployment(project / "stepwell.toml") as deployment:
        (project / "new.toml").write_text(CONFIG.replace("agents.shop", "agents.newer"))
        names = ("state", "toolgateway", "observer")
        env = {f"STEPWELL_{name.upper()}_ADDRESS": deployment.processes(name)[0]["address"] for name in names}
        command = [sys.executable, "-m", "stepwell", "serve", "scheduler", "--config=new.toml"]
        with subprocess.Popen(
            [*command, f"--port={free_port()}", "--metrics-port=0", "--http-port=0"], cwd=project, env=env
        ) as newer:
            try:
                until(lambda: len(deployment.client.ring().members) == 2, timeout=60)
                run = deployment.client.submit("newer", {"value": 1})
                assert run.wait(30).output == {"value": {"id": 7}}
                run.resume("yes")
                assert run.wait(30).output == deployment.client.session(run.session).state().values
            finally:
                newer.terminate()


def load(project, monkeypatch, graph):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (project / "stepwell.toml").write_text(f'[agents.a]\ngraph = "{graph}"\n')
    return load_agents(load_settings(project / "stepwell.toml"))


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("raises", "x = 1\nraise KeyError('API_KEY')", "KeyError at raises.py:2: 'API_KEY'"),
        ("imports", "import no_such_package", "no_such_package.*install it"),
        ("misnamed", GRAPH.replace("\ngraph =", "\napp ="), "its graphs are: app"),
        ("text", "graph = 'hello'", "gives a str"),
        ("greedy", "def graph(config, more): ...", "takes the run's config, an argument"),
        (
            "transcript",
            """
            from typing import Annotated, TypedDict
            from langgraph.channels.transcript import TranscriptChannel
            from langgraph.graph import START, StateGraph
            class State(TypedDict):
                messages: Annotated[list, TranscriptChannel(list)]
            graph = StateGraph(State).add_node("a", lambda _: None).add_edge(START, "a")
            """,
            "does not support the TranscriptChannel 'messages'",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_graph_that_cannot_be_used_is_refused_in_one_line(project, monkeypatch, name, source, cause):
    (project / f"{name}.py").write_text(textwrap.dedent(source))
    with pytest.raises(errors.ConfigError, match=cause) as refusal:
        load(project, monkeypatch, f"{name}.py:graph")
    assert "\n" not in str(refusal.value)


def test_a_graph_in_a_package_can_import_its_neighbours(project, monkeypatch):
    package = project / "src/shop_package"
    package.mkdir(parents=True)
    for name, source in (("__init__", ""), ("parts", GRAPH), ("graph", "from .parts import graph")):
        (package / f"{name}.py").write_text(source)
    assert list(load(project, monkeypatch, "./src/shop_package/graph.py:graph")) == ["a"]
    assert "shop_package.parts" in sys.modules


def test_a_graphs_file_can_import_its_neighbour_which_hides_no_installed_package(project, monkeypatch):
    (folder := project / "app").mkdir()
    (folder / "shop_parts.py").write_text(GRAPH)
    (folder / "shop_graph.py").write_text("from shop_parts import graph\nimport iniconfig\niniconfig.IniConfig\n")
    (folder / "iniconfig.py").write_text("")
    monkeypatch.delitem(sys.modules, "iniconfig", raising=False)

    assert list(load(project, monkeypatch, "./app/shop_graph.py:graph")) == ["a"]


PAYING = """
from langchain.agents import create_agent
from langchain_core.tools import tool
from stepwell.testing import ScriptedChatModel, tool_call

@tool
def refund(amount: int = 1000) -> str:
    "Refund."
    return f"refunded {locals()}"

def reply(messages):
    return messages[-1].text if messages[-1].type == "tool" else tool_call("refund", amount=5)

graph = create_agent(ScriptedChatModel(reply), [refund])
"""
RENAMED = PAYING.replace("def refund", "def repay").replace("[refund]", "[repay]")
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


def test_an_approved_call_runs_as_approved_or_the_run_says_why_not(project):
    def deploy(source):
        (project / "shop.py").write_text(source)
        deployment.restart("scheduler")

    def approve_at_the_gateway(run):
        """As when the deploy comes between the decision and the run."""
        with grpc.insecure_channel(deployment.processes("toolgateway")[0]["address"]) as channel:
            decision = DecideApprovalRequest(run_id=run.id, call_id=run.calls()[0].id, approve=True)
            ToolServiceStub(channel).DecideApproval(decision)
        return until(lambda: run.get().error)

    (project / "shop.py").write_text(PAYING)
    (project / "stepwell.toml").write_text(CONFIG + "[tools.refund]\napproval = true\n")
    with ForkedDeployment(project / "stepwell.toml") as deployment:
        waiting, *raced = runs = [deployment.client.submit("shop", HELLO) for _ in range(3)]
        assert {run.wait(30).reason for run in runs} == {"APPROVAL"}
        for source, cause in (
            (RENAMED, "no such tool"),
            (PAYING.replace("amount: int", "cents: int"), "no longer takes"),
        ):
            deploy(source)
            with pytest.raises(errors.IncompatibleAgent, match=cause):
                waiting.approve(waiting.calls()[0].id)
            assert approve_at_the_gateway(raced.pop()).type == "IncompatibleAgent"

        deploy(PAYING.replace("= 1000", "= 1000, note: str = ''"))
        waiting.approve(waiting.calls()[0].id)
        for run in runs[1:]:
            run.retry()
        until(lambda: all(run.get().state == "SUCCEEDED" for run in runs))
        assert {run.get().output["messages"][-1]["content"] for run in runs} == {"refunded {'amount': 5, 'note': ''}"}


FAST_CLOCK = """
import time
_real = time.time_ns
time.time_ns = lambda: _real() + 600 * 10**9
"""


def test_a_turn_on_a_scheduler_whose_clock_is_fast_loses_no_later_turn(project):
    echo = PAYING.replace("(reply),", "(lambda messages: str(len(messages))),")
    (project / "shop.py").write_text(FAST_CLOCK + echo)
    with ForkedDeployment(project / "stepwell.toml") as deployment:
        session = deployment.client.session("s")
        deployment.client.submit("shop", HELLO, session="s").wait(30)
        (project / "shop.py").write_text(echo)
        deployment.restart("scheduler")
        session.update_state(HELLO)
        deployment.restart("scheduler")
        for _ in range(2):
            deployment.client.submit("shop", HELLO, session="s").wait(30)

        contents = [message["content"] for message in session.state().values["messages"]]
        assert contents == ["Hello", "1", "Hello", "Hello", "4", "Hello", "6"]
