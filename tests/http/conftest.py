import base64
import contextlib
import json
import os
import uuid
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from stepwell import Client
from tests.cli.conftest import cli  # noqa: F401
from tests.http.receiver import receiving
from tests.support.checks import nonempty

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"
SECRET = "whsec_" + base64.b64encode(os.urandom(32)).decode()


@pytest.fixture(scope="package")
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def stepwell(deployment_class, receiver):
    env = {
        "STEPWELL_WEBHOOKS__SECRET": SECRET,
        "STEPWELL_WEBHOOKS__URL": f"{receiver.url}/all",
        "STEPWELL_WEBHOOKS__ALLOWED_HOSTS": json.dumps([receiver.url]),
    }
    with deployment_class(CONFIG, schedulers=2, auth=True, env=env) as one:
        yield one
        assert "Traceback" not in nonempty(one.log()), one.log()


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
def key(stepwell, tenant):
    return stepwell.key(tenant=tenant, role="admin")


@pytest.fixture
def sdk_for(stepwell):
    with contextlib.ExitStack() as stack:
        yield lambda key, url=stepwell.http: stack.enter_context(get_sync_client(url=url, api_key=key, timeout=60))


@pytest.fixture
def sdk(sdk_for, key):
    return sdk_for(key)


@pytest.fixture
def grpc(stepwell, key):
    with Client(stepwell.address, key) as client:
        yield client


@pytest.fixture
def thread(sdk):
    return sdk.threads.create()["thread_id"]


@pytest.fixture
def gate(tmp_path):
    yield (gate := tmp_path / "gate")
    gate.touch()


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def texts(values):
    return [message["content"] for message in values["messages"]]
