"""A step gives its slot back, however its node ends."""

from tests.support.deployments import InProcessDeployment

AGENT = """
from typing import TypedDict
from langgraph.graph import START, StateGraph
from stepwell.testing import ScriptedChatModel

model, kept = ScriptedChatModel(["A reply of several words."]), []

class State(TypedDict):
    then: str

async def read(state):
    stream = model.astream("Hello")
    async for _ in stream:
        if state["then"] == "raise":
            raise ValueError
        if state["then"] == "keep":
            return kept.append(stream)

graph = StateGraph(State).add_node(read).add_edge(START, "read")
"""


def test_a_stream_that_is_not_read_to_its_end_holds_its_slot_no_longer_than_its_run(tmp_path):
    (tmp_path / "reader.py").write_text(AGENT)
    (tmp_path / "stepwell.toml").write_text('[scheduler]\nslots = 1\n[agents.reader]\ngraph = "reader.py:graph"\n')

    with InProcessDeployment(tmp_path / "stepwell.toml") as stepwell:
        ends = [stepwell.client.submit("reader", {"then": then}).wait(30).state for then in ("raise", "keep", "finish")]

    assert ends == ["FAILED", "SUCCEEDED", "SUCCEEDED"]
