import contextlib
import uuid
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from stepwell import Client
from tests.support.deployments import InProcessDeployment

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"


class Visitor(contextlib.ExitStack):
    """One credential, with a client for each protocol."""

    def __init__(self, deployment, credential):
        super().__init__()
        self.name, self.credential = credential.partition(":")[0], credential
        self.grpc = self.enter_context(Client(deployment.address, credential))
        headers = {"Authorization": f"Bearer {credential}"} if credential else {}
        self.sdk = self.enter_context(get_sync_client(url=deployment.http, api_key=None, headers=headers, timeout=60))
        self.http = self.sdk.http.client

    def thread(self, topic=None, **metadata):
        thread = self.sdk.threads.create(metadata=metadata)["thread_id"]
        if topic:
            self.sdk.runs.wait(thread, "notes", input={"topic": topic})
        return thread

    def threads(self, **options):
        return {one["thread_id"] for one in self.sdk.threads.search(limit=1000, **options)}


@pytest.fixture(scope="module")
def stepwell():
    with InProcessDeployment(CONFIG, auth=True) as deployment:
        yield deployment


@pytest.fixture
def visitor(stepwell):
    """Signs in a user whose name begins so, and whom no other test knows."""
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(Visitor(stepwell, f"{name}-{uuid.uuid4().hex[:8]}:token-of-{name}"))


@pytest.fixture
def ann(visitor):
    return visitor("ann")


@pytest.fixture
def bob(visitor):
    return visitor("bob")
