import subprocess
import sys
from pathlib import Path

import pytest

from stepwell._config import Settings
from stepwell.errors import ConfigError
from stepwell.v1 import tool_pb2
from stepwell_scheduler.check import check
from stepwell_scheduler.engine.agents import load_agents

PROJECT = Path(__file__).with_name("project")
MODEL = "../../../examples/library/library_script.py:model"


@pytest.fixture(autouse=True)
def own_process_state(monkeypatch):
    monkeypatch.delenv("STEPWELL_MODEL", raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))


def load(**keys):
    return load_agents(Settings(root=PROJECT, agents={"a": {"kind": "react", "model": MODEL} | keys}))["a"]


def test_the_sdk_loads_without_langgraph():
    code = "import sys, stepwell, stepwell._config, stepwell.tools; print([m for m in sys.modules if m[:4] == 'lang'])"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_memory_is_on_and_the_version_follows_the_table():
    assert load().settings.memory.context_window == 32_000
    assert load(memory={"context_window": 2000}).settings.memory.context_window == 2000
    assert load().version == load().version != load(prompt="Be brief.").version


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": None}, "agent 'a' has no model"),
        ({"output_schema": {"required": 5}}, "agent 'a': output_schema is not a JSON Schema"),
        ({"output_schema": {"type": "array"}}, 'must have type = "object"'),
    ],
)
def test_an_agent_that_cannot_work_is_refused_at_the_start(keys, message):
    with pytest.raises(ConfigError, match=message):
        load(**keys)


def test_check_lists_the_tools_of_a_pipeline():
    agent = {"kind": "pipeline", "model": MODEL, "tools": ["price"]}
    price = tool_pb2.Tool(name="price", input_schema_json="{}", effect=tool_pb2.TOOL_EFFECT_READ, source="python")
    report = check(Settings(root=PROJECT, agents={"a": agent}), [price], [])

    assert ([entry.name for entry in report.agents["a"]], report.warnings) == (["price"], [])


def test_check_flags_a_tool_that_its_agent_may_not_call():
    agents = {name: {"kind": "react", "model": MODEL, "tools": ["price"]} for name in "ab"}
    price = tool_pb2.Tool(name="price", input_schema_json="{}", effect=tool_pb2.TOOL_EFFECT_READ, source="python")
    report = check(Settings(root=PROJECT, agents=agents, tools={"price": {"agents": ["b"]}}), [price], [])

    assert report.warnings == ["agent 'a' has the tool 'price', but is not among the `agents` of [tools.price]"]


def test_check_goes_on_past_a_tool_that_a_pipeline_lacks():
    routes = {"ask": {"description": "Asks.", "tools": ["prise"]}}
    agent = {"kind": "pipeline", "model": MODEL, "tools": ["prise"], "routes": routes, "result_schemas": {"prise": {}}}
    (warning,) = check(Settings(root=PROJECT, agents={"a": agent}), [], []).warnings

    assert "the hosted tool 'prise', which the config lacks" in warning
