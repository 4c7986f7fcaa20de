import contextlib
import json
import uuid
from pathlib import Path

import httpx
import pytest

from tests.a2a_api.peer import TRANSPORTS, connect
from tests.http.conftest import SECRET, gate  # noqa: F401
from tests.http.receiver import receiving
from tests.support.checks import nonempty

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"


@pytest.fixture(scope="module")
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def schedulers():
    return 1


@pytest.fixture(scope="module")
def stepwell(deployment_class, receiver, schedulers):
    env = {"STEPWELL_WEBHOOKS__SECRET": SECRET, "STEPWELL_WEBHOOKS__ALLOWED_HOSTS": json.dumps([receiver.url])}
    with deployment_class(CONFIG, schedulers=schedulers, auth=True, env=env) as one:
        yield one
        # gRPC has one poller a process, so the services log a client's call that ends after its test's loop.
        log = nonempty(one.log())
        assert log.count("Traceback") == log.count("cygrpc.PollerCompletionQueue._handle_events"), log


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
def key(stepwell, tenant):
    return stepwell.key(tenant=tenant)


@pytest.fixture
def http(stepwell, key):
    headers = {"authorization": f"Bearer {key}", "a2a-version": "1.0"}
    with httpx.Client(base_url=stepwell.http, headers=headers, timeout=60, verify=False) as client:
        yield client


@pytest.fixture
def transport():
    """A test under `both` has each in turn."""
    return TRANSPORTS[0]


both = pytest.mark.parametrize("transport", TRANSPORTS)


@pytest.fixture
async def peer_of(stepwell, key, transport):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda agent, scheduler=0: stack.enter_async_context(
            connect(stepwell.http_urls[scheduler], agent, key, transport)
        )


@pytest.fixture
async def peer(peer_of):
    return await peer_of("support")
