import uuid
from pathlib import Path

import pytest
import redis

from tests.end_users.conftest import caller, tenant  # noqa: F401
from tests.support.deployments import ForkedDeployment

CONFIG = Path(__file__).with_name("project") / "stepwell.toml"


@pytest.fixture(scope="package")
def stepwell(tmp_path_factory):
    """Its sessions leave Redis as soon as they are idle. It has processes, since its serializer is a process's own."""
    (ledger := tmp_path_factory.mktemp("threads") / "ledger").touch()
    with (
        ForkedDeployment(CONFIG, auth=True, env={"LEDGER": str(ledger)}) as deployment,
        redis.Redis.from_url(deployment.redis_url) as deployment.redis,
    ):
        deployment.ledger = ledger
        yield deployment


@pytest.fixture
def backend(stepwell, caller):  # noqa: F811
    return caller(stepwell)


@pytest.fixture
def ann(stepwell, caller):  # noqa: F811
    return caller(stepwell, "ann")


@pytest.fixture
def id():
    return str(uuid.uuid4())
