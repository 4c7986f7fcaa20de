"""Every block of the manual has a test, and what needs no deployment is checked here."""

import ast
import json
import re
import tomllib

import pytest
import typer

from stepwell._cli import app
from stepwell._config import load_settings
from tests.docs.pages import BLOCKS, ROOT, TUTORIAL, blocks_in, snippet

CONFIGS = [block for block in BLOCKS if block.language == "toml"]
DRAWINGS = [snippet("docs/internals/architecture.md", "| scheduler  |")]


def taken_by(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name("snippet"), args=[ast.Constant(page), ast.Constant(containing)]):
                yield snippet(page, containing).place


def test_every_block_is_taken_by_a_test():
    sources = (path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    taken = {place for source in sources if "snippet(" in source for place in taken_by(source)}
    taken |= {block.place for block in BLOCKS if block.page == TUTORIAL}  # test_tutorial.py follows the whole page

    left = [block.place for block in BLOCKS if block.place not in taken and block not in CONFIGS]

    assert left == [], "run each in a test, with snippet(page, text); test_beyond_reach.py has those that cannot run"


def test_a_block_is_found_however_it_is_fenced():
    page = "```\nbare\n```\n\n1. A step:\n\n   ```sh title=x\n   indented\n   ```\n\n~~~~python\n```\n~~~~\n"

    found = [(block.line, block.language, block) for block in blocks_in("page.md", page)]

    assert found == [(1, "", "bare\n"), (7, "sh", "indented\n"), (11, "python", "```\n")]


def test_a_block_that_names_another_host_or_a_default_port_is_not_run():
    for block in blocks_in("page.md", "```\nhttps://shop.example.com\n```\n```\n127.0.0.1:50051\n```\n"):
        with pytest.raises(AssertionError, match="would reach"):
            block.local()


@pytest.mark.parametrize("block", CONFIGS, ids=lambda block: block.place)
def test_a_config_loads(block, terminal):
    """Beside a langgraph.json, so that a block can add to an agent which it does not define."""
    graphs = {"support": "support.py:graph", "agent": "agent.py:graph"}
    (terminal.folder / "langgraph.json").write_text(json.dumps({"graphs": graphs}))
    (terminal.folder / "stepwell.toml").write_text(block)

    with terminal.inside():
        settings = load_settings()

    assert set() < tomllib.loads(block).keys() <= settings.model_fields_set


def test_the_manual_names_every_command_and_option():
    def words(command, path):
        yield from (option for parameter in command.params for option in parameter.opts if option.startswith("--"))
        for name, child in getattr(command, "commands", {}).items():
            yield f"`{path}{name}"
            yield from words(child, f"{path}{name} ")

    manual = (ROOT / "docs/reference/cli.md").read_text()

    known = set(words(typer.main.get_command(app), ""))

    assert [word for word in known if word not in manual] == []
    assert set(re.findall(r"--[a-z][\w-]*", manual)) - {"--help"} <= known
