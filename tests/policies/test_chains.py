"""An agent's chains are built from its settings, and a policy's state lasts no longer than its run."""

import weakref

import pytest

from stepwell._config import load_settings
from stepwell_scheduler.context.run_context import AgentSpec
from stepwell_scheduler.policies.chains import build_chains
from stepwell_scheduler.policies.policy import Services

CONFIG = """
[agents.bare]
graph = "unused.py:graph"
detect_loops = false
trace_content = "off"

[agents.other]
graph = "unused.py:graph"
"""


def added_links(folder, settings_text):
    """By chain, the modules of the links that the other agent has and the bare one lacks."""
    (folder / "stepwell.toml").write_text(CONFIG + settings_text)
    settings = load_settings(folder / "stepwell.toml")
    services = Services(settings, peers=None, bridge=None)
    bare, other = (build_chains(AgentSpec(name, settings.agents[name]), services) for name in ("bare", "other"))
    added = {
        name: {link.__qualname__ for link in more.links} - {link.__qualname__ for link in fewer.links}
        for name, fewer, more in zip(bare._fields, bare, other, strict=True)
    }
    return {name: {link.partition(".")[0] for link in links} for name, links in added.items() if links}


QUIET = 'detect_loops = false\ntrace_content = "off"\n'


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (QUIET, {}),
        ('trace_content = "redacted"', {"model": {"LoopDetector"}, "tool": {"LoopDetector"}}),
        ("detect_loops = false", {name: {"_record"} for name in ("model", "tool", "child", "store")}),
        (QUIET + "[agents.other.memory]", {"model": {"Compaction"}}),
        (QUIET + '[agents.other.guardrails.g]\nkeywords = ["x"]\non = ["input"]', {}),
        (QUIET + '[agents.other.guardrails.g]\nkeywords = ["x"]\non = ["output"]', {"model": {"OutputGuardrails"}}),
        (
            QUIET + '[agents.other.guardrails.g]\nkeywords = ["x"]\non = ["results"]',
            {"model": {"UnseenResultGuardrails"}, "tool": {"OutputGuardrails"}},
        ),
        (
            QUIET + '[agents.other.guardrails.g]\nkeywords = ["x"]\non = ["arguments"]',
            {"model": {"OutputGuardrails"}, "tool": {"ArgumentGuardrails"}},
        ),
    ],
)
def test_a_chain_has_a_link_only_for_a_policy_that_has_something_to_do(tmp_path, settings, expected):
    assert added_links(tmp_path, settings) == expected


class Run:
    pass


class State:
    def __init__(self, run, services):
        pass


def test_a_runs_state_is_shared_and_goes_when_the_run_is_forgotten_or_freed():
    services, runs = Services(None, None, None), [Run(), Run(), Run()]
    states = [weakref.ref(services.per_run(State).of(run)) for run in runs]

    services.forget(runs[0])
    del runs[1]

    assert [state() for state in states] == [None, None, services.per_run(State).of(runs[1])]
