"""The `stepwell` fixture. pytest loads this in every project of the environment, so it imports little."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from stepwell.testing import Deployment


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("stepwell_config", "The stepwell.toml or langgraph.json that the `stepwell` fixture serves.")


@pytest.fixture(scope="session")
def stepwell(pytestconfig: pytest.Config) -> Iterator["Deployment"]:
    """Provide a running Stepwell that serves this project's agents, with empty storage."""
    from stepwell._config.files import find_config
    from stepwell.testing import Deployment

    root, named = pytestconfig.rootpath, pytestconfig.getini("stepwell_config")
    if not (config := root / named if named else find_config(root)):
        pytest.fail(
            f"found no stepwell.toml or langgraph.json in {root}; name yours in pytest's `stepwell_config` option",
            pytrace=False,
        )
    with Deployment(config) as deployment:
        yield deployment
