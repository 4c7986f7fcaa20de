import contextlib
import warnings
from pathlib import Path

import httpx
import pytest

from tests.support.checks import nonempty
from tests.support.deployments import InProcessDeployment

PATIENCE_SECONDS = 30
"""A request that takes longer has hung."""


@pytest.fixture(autouse=True)
def _services_use_random():
    """Hypothesis takes the jitter of the services' thread for a strategy's own doing."""
    warnings.filterwarnings("ignore", "Do not use the `random` module inside strategies")


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(Path(__file__).with_name("project") / "stepwell.toml", auth=True) as one:
        yield one
        assert "Traceback" not in nonempty(one.log()), one.log()[-5000:]


@pytest.fixture(scope="module")
def http_for(stepwell):
    with contextlib.ExitStack() as stack:
        yield lambda key: stack.enter_context(
            httpx.Client(base_url=stepwell.http, headers={"x-api-key": key}, timeout=PATIENCE_SECONDS, verify=False)
        )


@pytest.fixture(scope="module")
def http(stepwell, http_for):
    return http_for(stepwell.key(role="admin"))


def post(http, path, **body):
    return http.post(path, json=body).raise_for_status().json()


def say(text):
    return {"messages": [{"role": "user", "content": text}]}
