"""Which changes on the disk count as edits."""

import json
import time

import pytest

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
