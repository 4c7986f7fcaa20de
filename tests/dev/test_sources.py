"""Which changes on the disk count as edits."""

import json
import time

import pytest

from stepwell._dev.project import Project
from stepwell._dev.sources import Sources
from stepwell._dev.tracking import Use, signature


@pytest.mark.parametrize(
    ("name", "seconds_ago", "is_an_edit"), [("tool.py", 0, False), ("tool.py", 60, True), ("log.json", 60, False)]
)
def test_a_module_that_a_graph_once_wrote_can_still_be_edited(tmp_path, name, seconds_ago, is_an_edit):
    sources, path = Sources(notes := tmp_path / "notes"), tmp_path / name
    uses = [
        ["scheduler", use, str(path), signature(path), time.time() - seconds_ago] for use in (Use.LOADED, Use.WRITTEN)
    ]
    notes.write_text("".join(json.dumps(use) + "\n" for use in uses))

    path.touch()

    assert sources.edits() == ({"scheduler": {path}} if is_an_edit else {})


def test_a_new_stepwell_toml_beside_a_langgraph_json_is_an_edit_and_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "langgraph.json").write_text('{"graphs": {"agent": "./agent.py:graph"}}')
    sources, project = Sources(tmp_path / "notes"), Project.read(None)
    sources.add("config", project.config_files)

    (tmp_path / "stepwell.toml").write_text("[tools.refund]\napproval = true\n")

    assert sources.edits() == {"config": {tmp_path / "stepwell.toml"}}
    assert Project.read(project.given).settings.tools["refund"].approval
