import contextlib
import uuid
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

PROJECT = Path(__file__).with_name("project")


@pytest.fixture
def key_of(stepwell):
    """Makes keys of a tenant that is the test's own."""
    tenant = uuid.uuid4().hex
    return lambda user=None, role="caller": stepwell.key(tenant=tenant, role=role, user=user)


@pytest.fixture
def url(stepwell):
    return stepwell.http


@pytest.fixture
def web(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture
def sdk_for(url):
    with contextlib.ExitStack() as stack:
        yield lambda key, **headers: stack.enter_context(get_sync_client(url=url, api_key=key, headers=headers))


def bearer(key):
    return {"authorization": f"Bearer {key}"}
