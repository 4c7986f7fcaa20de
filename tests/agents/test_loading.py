import re
import subprocess
import sys
from pathlib import Path

import pytest

from stepwell import Tool
from stepwell._config import Settings, load_settings
from stepwell._tools.for_graphs import rehearsing
from stepwell.errors import ConfigError
from stepwell.testing import ScriptedChatModel
from stepwell.v1 import tool_pb2
from stepwell_scheduler.agents import load_agents
from stepwell_scheduler.check import check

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


def test_the_manuals_snippets_load(tmp_path, monkeypatch):
    manual = (PROJECT.parents[2] / "docs" / "agents.md").read_text()
    (config := tmp_path / "stepwell.toml").write_text("".join(re.findall(r"(?s)```toml\n(.*?)```", manual)))
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda _: ScriptedChatModel([]))
    names = {}
    with rehearsing([Tool(name, "A tool.", {}, None, "python") for name in ("invoice", "refund")]):
        exec(re.search(r"(?s)```python\n(.*?)```", manual)[1], names)

    assert [agent.kind for agent in load_settings(config).agents.values()] == ["react", "pipeline"]
    assert "open_ticket" in names["graph"].compile().nodes
