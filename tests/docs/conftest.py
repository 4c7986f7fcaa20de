import shutil

import pytest

from tests.docs.pages import ROOT
from tests.docs.terminal import Terminal


@pytest.fixture
def terminal(tmp_path):
    with Terminal(tmp_path) as terminal:
        yield terminal


@pytest.fixture
def checkout(terminal):
    """A terminal beside a copy of the examples."""
    made = shutil.ignore_patterns("node_modules", ".stepwell", "*.db", ".env")
    shutil.copytree(ROOT / "examples", terminal.folder / "examples", ignore=made)
    return terminal
