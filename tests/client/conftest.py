import uuid

import pytest


@pytest.fixture
def client(stepwell):
    return stepwell.client


@pytest.fixture
def session(client):
    return client.session(f"{{odd}}:🙂 {uuid.uuid4()}")
