"""The guide for contributors and the map of the code are true of today's source."""

import inspect
import re
import sys

import pytest

from stepwell_scheduler import policies
from stepwell_scheduler.policies import chains
from tests.docs.pages import ROOT, snippet
from tests.support.deployments import InProcessDeployment

AGENT = """
from langchain.agents import create_agent
from langchain_core.tools import tool
from stepwell.testing import ScriptedChatModel, tool_call

@tool
def ping(number: int) -> str:
    "Answer a ping."
    return f"pong {number}"

graph = create_agent(ScriptedChatModel([*(tool_call("ping", number=n) for n in range(4)), "Done."]), [ping])
"""
SCHEDULER = ROOT / "services/scheduler/stepwell_scheduler"
ROOTS = [ROOT, SCHEDULER, ROOT / "src/stepwell/_dev", *ROOT.glob("services/*/stepwell_*")]


def test_one_folder_and_one_line_add_the_guides_policy(tmp_path, monkeypatch):
    (folder := tmp_path / "policies/quota").mkdir(parents=True)
    (folder / "__init__.py").write_text('"""A quota."""')
    (folder / "policy.py").write_text(snippet("CONTRIBUTING.md", "class ToolQuota"))
    before = '    "steps.policy:StepLimit",\n'
    source = inspect.getsource(chains).replace(before, before + snippet("CONTRIBUTING.md", '"quota.policy:'))
    exec(source, edited := {})
    monkeypatch.setattr(policies, "__path__", [*policies.__path__, str(folder.parent)])
    monkeypatch.setattr(chains, "POLICIES", edited["POLICIES"])
    (tmp_path / "pinger.py").write_text(AGENT)
    (tmp_path / "stepwell.toml").write_text('[agents.pinger]\ngraph = "pinger.py:graph"\n')

    with InProcessDeployment(tmp_path / "stepwell.toml") as stepwell:
        runs = [stepwell.client.submit("pinger", {"messages": [["user", "Go."]]}) for _ in range(2)]
        outputs = [run.wait(60).output["messages"] for run in runs]
        notices = [event.data["message"] for event in runs[0].events() if event.kind == "NOTICE"]
    for name in [name for name in sys.modules if name.startswith(f"{policies.__name__}.quota")]:
        del sys.modules[name]

    expected = ["pong 0", "pong 1", "pong 2", "Do not call this tool again."]
    assert [[one["content"] for one in output if one["type"] == "tool"] for output in outputs] == [expected] * 2
    assert notices == ["ping has had its 3 calls"]


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/internals/code-map.md", "docs/internals/architecture.md"])
def test_each_file_and_folder_that_a_page_names_exists(page):
    named = set(re.findall(r"`([\w/]+(?:\.py|\.lua|\.sh|/))`", (ROOT / page).read_text()))
    placeholders = {"lua/NAME.lua", "__init__.py", "policy.py"}

    assert named
    assert {path for path in named - placeholders if not any((root / path).exists() for root in ROOTS)} == set()
