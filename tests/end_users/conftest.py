import contextlib
import json
import uuid
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from stepwell import Client
from stepwell._config.end_users import UNRESTRICTED
from tests.support.deployments import ForkedDeployment

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"


class Caller(contextlib.ExitStack):
    """One credential, with a client for each protocol."""

    def __init__(self, deployment, **whose):
        super().__init__()
        self.key = deployment.key(**whose)
        self.grpc = self.enter_context(Client(deployment.address, self.key))
        self.sdk = self.enter_context(get_sync_client(url=deployment.http, api_key=self.key, timeout=60))
        self.http = self.sdk.http.client

    def thread(self, agent=None, *said):
        thread = self.sdk.threads.create()["thread_id"]
        for text in said:
            self.sdk.runs.wait(thread, agent, input=say(text))
        return thread

    def messages(self, thread):
        return self.sdk.threads.get_state(thread)["values"]["messages"]


def say(*messages):
    return {"messages": [{"type": "human", "content": one} if isinstance(one, str) else one for one in messages]}


@contextlib.contextmanager
def refused(setting):
    """Over either protocol, and in words that name the setting."""
    with pytest.raises(Exception, match=rf"an end user cannot .*end_users\.{setting}\b") as caught:
        yield
    error = caught.value
    assert error.response.status_code == 403 if isinstance(error, httpx.HTTPStatusError) else error.reason


def deploy(end_users, using=ForkedDeployment):
    return using(CONFIG, auth=True, env={"STEPWELL_END_USERS": json.dumps(end_users)})


@pytest.fixture(scope="module")
def stepwell(deployment_class):
    """Has the default settings."""
    with deploy({}, deployment_class) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def opened():
    with deploy(UNRESTRICTED.model_dump()) as deployment:
        yield deployment


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
def caller(tenant):
    with contextlib.ExitStack() as stack:
        yield lambda deployment, user=None: stack.enter_context(Caller(deployment, tenant=tenant, user=user))


@pytest.fixture
def ann(stepwell, caller):
    return caller(stepwell, "ann")


@pytest.fixture
def backend(stepwell, caller):
    return caller(stepwell)


@pytest.fixture
def ledger(tmp_path):
    """The file to which each refund adds a line."""
    (path := tmp_path / "refunds").touch()
    return path
