from pathlib import Path

import pytest

from tests.end_users.conftest import ann, backend, caller, tenant  # noqa: F401

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"
ECHO = "046b5dc7-2108-582c-9c6c-31d556d138f0"
"""The id that LangGraph's server gives a graph named echo."""


@pytest.fixture(scope="module")
def stepwell(deployment_class):
    with deployment_class(CONFIG, auth=True) as deployment:
        yield deployment
