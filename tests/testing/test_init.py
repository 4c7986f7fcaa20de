import os
import re
import subprocess
import sys

import pytest

from stepwell._config import load_settings

PROJECT = [".dockerignore", ".gitignore", "stepwell.toml", "support.py", "test_support.py"]


def python(folder, *words):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("STEPWELL_", "PYTEST_"))}
    return subprocess.run([sys.executable, "-m", *words], cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_a_new_project_passes_its_own_test(tmp_path):
    printed = python(tmp_path, "stepwell", "init", "my shop").stdout

    assert sorted(path.name for path in (tmp_path / "my shop").iterdir()) == PROJECT
    assert "cd 'my shop'\n  stepwell dev\n" in printed
    assert {"**/.env", "**/.stepwell"} < set((tmp_path / "my shop/.dockerignore").read_text().split())
    tested = python(tmp_path / "my shop", "pytest")
    assert "1 passed" in tested.stdout, tested.stdout


def test_no_file_is_overwritten(tmp_path):
    (tmp_path / "support.py").write_text("mine")
    printed = python(tmp_path, "stepwell", "init").stdout

    assert (tmp_path / "support.py").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.iterdir()) == PROJECT
    assert "kept  support.py" in printed
    assert "cd " not in printed


def test_a_langgraph_project_gains_only_policies_that_work_once_uncommented(tmp_path):
    (tmp_path / "langgraph.json").write_text('{"graphs": {"my_agent": "./agent.py:graph"}}')
    python(tmp_path, "stepwell", "init")
    config = tmp_path / "stepwell.toml"

    assert sorted(path.name for path in tmp_path.iterdir()) == ["langgraph.json", "stepwell.toml"]
    assert list(load_settings(config).agents) == ["my_agent"]
    config.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", config.read_text()))
    settings = load_settings(config)
    assert settings.agents["my_agent"].graph == "./agent.py:graph"
    assert settings.tools["send_email"].on_unknown == "tell_model"


def test_a_file_in_place_of_the_folder_gets_one_line(tmp_path):
    (tmp_path / "taken").touch()
    result = python(tmp_path, "stepwell", "init", "taken")

    assert result.returncode == 1
    assert result.stderr == "error: cannot write a project in taken: File exists; name another folder\n"
