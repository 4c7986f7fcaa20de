"""Every private name of LangGraph and LangChain is in `compat.py`, and each has its contract test."""

import ast
import re
from pathlib import Path

import pytest

from stepwell_scheduler.engine import compat

COMPAT = Path(compat.__file__)
ROOT = Path(__file__).parents[2]
SOURCES = sorted({*COMPAT.parents[1].rglob("*.py"), *(ROOT / "src/stepwell/agents").glob("*.py")} - {COMPAT})
STANDARD_LIBRARY = {"_asdict", "_fields", "_make", "_replace", "_current_frames", "_exit", "_get_running_loop"}
STANDARD_LIBRARY |= {"_callbacks", "_getframe", "_max_workers"}
# tests/budgets/test_bills.py and tests/sdks use these through the real SDKs.
PROVIDERS_SDKS = {"_from_response", "_raw_stream", "_use_aiohttp", "_use_google_auth_sync"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names(source):
    """Imports of a framework's private names, its config's keys, and private attributes that the file does not own."""
    nodes, found = list(ast.walk(ast.parse(source))), set()
    attributes = [one for one in nodes if isinstance(one, ast.Attribute) and is_private(one.attr)]
    own = {one.attr for one in attributes if isinstance(one.value, ast.Name) and one.value.id in ("self", "cls")}
    found |= {one.attr for one in attributes} - own
    for node in nodes:
        match node:
            case ast.ImportFrom(module=str(module), names=names) if module.startswith("lang"):
                found |= set(filter(is_private, [*module.split("."), *(one.name for one in names)]))
            case ast.Constant(value=str(text)) if text.startswith("__pregel"):
                found.add(text)
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr" | "hasattr") | ast.Attribute(attr="Hook"),
                args=[_, ast.Constant(value=str(name)), *_],
            ) if is_private(name):
                found.add(name)
    return found - STANDARD_LIBRARY - PROVIDERS_SDKS


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from langgraph._internal import constants", "_internal"),
        ("from langgraph.pregel import _retry", "_retry"),
        ("model._convert_input(text)", "_convert_input"),
        ("getattr(loop, '_future', None)", "_future"),
        ("config['__pregel_send']", "__pregel_send"),
    ],
)
def test_the_search_finds_each_way_to_use_a_private_name(source, name):
    assert private_names(source) == {name}


def test_no_other_module_spells_a_private_name():
    found = {path.name: names for path in SOURCES if (names := private_names(path.read_text()))}

    assert len(SOURCES) > 100
    assert found == {}


def test_each_name_that_the_scheduler_takes_from_compat_has_a_contract_test():
    def used_in(*paths):
        return {name for path in paths for name in re.findall(r"\bcompat\.(\w+)", path.read_text())} - {
            "py",
            "Function",
        }

    used = used_in(*SOURCES)

    assert len(used) > 40
    assert used - used_in(*Path(__file__).with_name("compat").glob("test_*.py")) == set()
