import re
from pathlib import Path

import typer

from stepwell._cli import app
from stepwell.testing import Deployment

ROOT = Path(__file__).parents[2]


def run_snippets(page):
    names = {}
    for snippet in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / page).read_text()):
        exec(compile(snippet, page, "exec"), names)
    return names


def test_the_snippets_work_on_the_example(tmp_path, monkeypatch, capsys):
    env = {"SUPPORT_DB": str(tmp_path / "shop.db"), "STEPWELL_MODEL": ""}
    with Deployment(ROOT / "examples" / "support" / "stepwell.toml", env=env) as stepwell:
        monkeypatch.setenv("STEPWELL_ADDRESS", stepwell.address)
        run_snippets("client.md")
        run_snippets("testing.md")["test_it_says_where_an_order_is"](stepwell)

    assert capsys.readouterr().out.count("Order 7 (copper kettle) is shipped") == 2


def test_the_manual_names_every_command_and_option():
    def words(command, path):
        yield from (option for parameter in command.params for option in parameter.opts if option.startswith("--"))
        for name, child in getattr(command, "commands", {}).items():
            yield f"`{path}{name}"
            yield from words(child, f"{path}{name} ")

    manual = (ROOT / "docs" / "cli.md").read_text()

    assert [word for word in words(typer.main.get_command(app), "") if word not in manual] == []
