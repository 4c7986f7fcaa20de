import contextlib
import uuid

import pytest

from tests.crons.ticking import CONFIG, JWT, Ticks
from tests.end_users.conftest import Caller
from tests.support.deployments import InProcessDeployment


@pytest.fixture(scope="module")
def stepwell():
    env = {f"STEPWELL_AUTH__JWT__{name.upper()}": value for name, value in JWT.items()}
    with InProcessDeployment(CONFIG, auth=True, env=env) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def ticks(stepwell):
    return Ticks(stepwell)


@pytest.fixture
def tenant():
    return uuid.uuid4().hex


@pytest.fixture
def caller(stepwell, tenant):
    with contextlib.ExitStack() as stack:
        yield lambda **whose: stack.enter_context(Caller(stepwell, **{"tenant": tenant} | whose))


@pytest.fixture
def admin(caller):
    return caller(role="admin").grpc
