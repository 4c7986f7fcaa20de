import pytest

from tests.support.ports import refusing_address
from tests.toolgateway.callers import Caller, lease_for


@pytest.fixture
def absent_state():
    """An address that refuses connections, since the journal must answer without the state service."""
    with refusing_address() as address:
        yield address


@pytest.fixture
async def gateway(absent_state, serve, connect, redis_url):
    return connect(await serve("toolgateway", redis_url=redis_url, state_address=absent_state))


@pytest.fixture
def caller(gateway):
    return Caller(gateway, lease_for("s1"))
