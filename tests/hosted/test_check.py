import json

import pytest

from tests.hosted.calling import PROJECT
from tests.support.fork_server import run_forked

AGENT = '''
from langchain.agents import create_agent

from stepwell.testing import ScriptedChatModel
from stepwell.tools import hosted_tools

print("loading")


def lookup(order: int):
    """Find an order."""


def email(text: str):
    """Send a message."""


graph = create_agent(ScriptedChatModel([]), [lookup, email, *hosted_tools(["quote", "qoute"])])


def factory():
    return create_agent(ScriptedChatModel([]), [lookup])
'''
CONFIG = f"""
agents.shop.graph = "agent.py:graph"
agents.shop.guardrails.cards = {{ on = "results", pii = "credit_card", tools = ["quote", "lokup"] }}
agents.made.graph = "agent.py:factory"
tools.lookup = {{ effect = "read", rate = "5/s", timeout = "10s" }}
tools.emial.approval = true
tools.quote.python = '{PROJECT}/shop_tools.py:quote'
tools.refund = {{ python = '{PROJECT}/shop_tools.py:refund', agents = ["shp"] }}
"""


@pytest.fixture
def check(tmp_path):
    def check(config, *options):
        (tmp_path / "agent.py").write_text(AGENT)
        (tmp_path / "stepwell.toml").write_text(config)
        return run_forked("check", *options, cwd=tmp_path)

    return check


def test_it_lists_each_agents_tools_and_flags_what_does_not_match(check):
    ended = check(CONFIG)

    assert ended.returncode == 0
    assert [
        " ".join(line.split()).partition(";")[0].partition(", unless")[0] for line in ended.stdout.splitlines() if line
    ] == [
        "Agent shop",
        "TOOL EFFECT SOURCE POLICY",
        "email write graph -",
        "lookup read graph timeout=10s rate=5/s",
        "quote read python -",
        "Agent made",
        "TOOL EFFECT SOURCE POLICY",
        "lookup read graph timeout=10s rate=5/s",
        "Hosted, in no agent",
        "TOOL EFFECT SOURCE POLICY",
        'refund write python agents=["shp"]',
        "warning: a graph asks for the hosted tool 'qoute', which the config lacks (did you mean 'quote'?)",
        "warning: tool 'email' is undeclared, so it counts as write",
        "warning: [tools.emial] matches no tool (did you mean 'email'?)",
        "warning: [tools.refund] allows 'shp', which is no agent (did you mean 'shop'?)",
        "warning: [agents.shop.guardrails.cards] guards 'lokup', which the agent lacks (did you mean 'lookup'?)",
        "0 errors, 5 warnings.",
    ]


def test_a_server_that_cannot_start_is_an_error(check):
    ended = check('mcp.crm.command = ["no-such-program"]', "--json")

    assert ended.returncode == 1
    assert "there is no program 'no-such-program'" in json.loads(ended.stdout)["errors"][0]


def test_a_strict_check_fails_on_a_warning(check):
    ended = check(f"agents.a.graph = '{PROJECT}/hidden_tools.py:toolless'", "--strict")

    assert (ended.returncode, ended.stdout.splitlines()[-1]) == (1, "0 errors, 1 warning.")
    assert "Agent a (incomplete): no tools found" in ended.stdout


def test_a_config_with_nothing_to_serve_is_an_error(check):
    ended = check("")

    assert ended.returncode == 1
    assert "error: the config has no agent and no hosted tool" in ended.stdout


def test_it_says_whose_tools_it_could_not_see(check):
    gaps = {
        "toolless": "no tool was found",
        "by_hand": "node 'through_a_helper' uses tools outside a ToolNode",
        "functional": "node 'functional' uses tools outside a ToolNode",
        "dispatching": "node 'dispatch' may call tools by hand",
        "building": "node 'build' builds tools or an agent during a run",
        "loading": "node 'load' calls something that it imports during a run",
        "supplied": "middleware that can add tools",
        "executing": "middleware that can add tools",
        "per_run": "may build another graph for each run",
        "only_in_a_run": "cannot be built outside a run: KeyError('graph')",
    }
    agents = [*gaps, "plain", "wired", "retrying", "delegating", "deep"]
    config = "".join(f"agents.{name}.graph = '{PROJECT}/hidden_tools.py:{name}'\n" for name in agents)
    report = json.loads(check(config, "--json").stdout)

    assert report["incomplete"] == list(gaps), report["warnings"]
    assert len(report["warnings"]) >= len(gaps)
    for (name, gap), warning in zip(gaps.items(), report["warnings"], strict=False):
        assert warning.startswith(f"could not see all the tools of agent {name!r}")
        assert gap in warning
    for name in ("by_hand", "delegating", "deep"):
        assert "pay" in [tool["name"] for tool in report["agents"][name]]
