"""What an agent's default version follows."""

import importlib
import itertools
import shutil
import sys

import pytest

from stepwell._config import load_settings
from stepwell_scheduler.engine.agents import load_agents
from tests.support.isolation import project_imports_undone, scheduler_globals_undone

GRAPH = """
import importlib, vendor
from langgraph.graph import START, MessagesState, StateGraph
from . import parts

def node(state):
    import lazy
    from company.shared import text
    importlib.import_module("by_name")
    importlib.import_module(f"plugins.{state}")

graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
"""
CONFIG = """
dependencies = ["libs/company"]
[agents.shop]
graph = "shop/graph.py:graph"
max_steps = 50
guardrails.tone = {on = "input", function = "checks.py:tone"}
[agents.other]
graph = "other.py:graph"
"""
VENDOR = ".venv/lib/site-packages"
FOLLOWED = ["shop/__init__.py", "shop/graph.py", "shop/parts.py", "shop/deep.py", "lazy.py", "by_name.py", "checks.py"]
FOLLOWED += ["plugins/one.py", f"{VENDOR}/company/shared.py"]
IGNORED = ["other.py", "shop/unused.py", f"{VENDOR}/vendor.py", "notes.txt"]
FILES = dict.fromkeys([*FOLLOWED, *IGNORED, f"{VENDOR}/company/__init__.py"], "# One.\n# Two.\n") | {
    "shop/graph.py": GRAPH,
    "shop/parts.py": "def later():\n    from shop.deep import x\n    from . import graph\n",
    "other.py": "import shop.unused\nfrom shop.graph import graph\n",
    "stepwell.toml": CONFIG,
}


@pytest.fixture
def version(tmp_path):
    """Gives the version of a fresh copy of the project, in which the package `company` is installed."""
    numbers = itertools.count()

    def version_with(changes=None, *, newline="\n", editable=False, only=None):
        root = tmp_path / str(next(numbers))
        for name, text in (FILES | (changes or {})).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text.replace("ROOT", str(root)), "utf-8", newline=newline)
        (shutil.move if editable else shutil.copytree)(root / VENDOR / "company", root / "libs/company/src/company")
        with project_imports_undone(), scheduler_globals_undone():
            sys.path += [str(root / VENDOR), *[str(root / "libs/company/src")] * editable]
            importlib.invalidate_caches()
            return load_agents(load_settings(root / "stepwell.toml"), only)["shop"].version

    return version_with


def test_it_follows_each_file_that_the_agent_can_import_and_no_other(version):
    before = version()

    changing = [name for name in FOLLOWED + IGNORED if version({name: FILES[name] + "x = 1\n"}) != before]

    assert changing == FOLLOWED


def test_it_follows_the_agents_settings(version):
    edits = [("", ""), ("= 50", "= 51"), ('"input"', '"output"'), ("max_steps", "models.retries = 1\nmax_steps")]

    assert len({version({"stepwell.toml": CONFIG.replace(*edit)}) for edit in edits}) == len(edits)


def test_it_is_the_same_wherever_and_however_the_project_is_installed(version, monkeypatch):
    found = {version(), version(newline="\r\n"), version(editable=True), version(only="shop")}
    found.add(version({name: "\ufeff" + FILES[name] for name in ("shop/graph.py", "lazy.py", "stepwell.toml")}))
    for place in ("ROOT/shop/graph.py", "./shop/graph.py", "shop.graph"):
        found.add(version({"stepwell.toml": CONFIG.replace("shop/graph.py", place)}))
    monkeypatch.setenv("STEPWELL_STATE_ADDRESS", "state:1")
    monkeypatch.setenv("STEPWELL_AGENTS__SHOP__TRACE_CONTENT", "off")
    monkeypatch.setenv("STEPWELL_AGENTS__SHOP__MODELS__MAX_CONCURRENCY", "3")
    found.add(version())

    # Written out, since each run of this test has another hash seed, and a change would move every user's runs.
    assert found == {"bac00577"}


@pytest.mark.parametrize(
    "text",
    ["def (", "\0", "x = " + "1 + " * 20_000 + "1", "if x: pass\n" + "elif x: pass\n" * 1200],
    ids=["syntax", "null", "deep expression", "many branches"],
)
def test_a_file_that_is_hard_to_parse_counts_and_does_not_stop_the_start(version, text):
    assert version({"lazy.py": text}) != version()


def test_a_name_that_no_file_can_have_is_left_for_its_import_to_refuse(version):
    assert version({"stepwell.toml": CONFIG.replace("checks.py", r"checks\u0000.py")}) != version()


def test_a_version_that_is_set_is_used_as_it_is(version, monkeypatch):
    monkeypatch.setenv("STEPWELL_AGENTS__SHOP__VERSION", "1234567")

    assert version() == "1234567"
