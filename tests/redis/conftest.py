import pytest

from tests.state.driver import TENANT, Driver
from tests.toolgateway.callers import Caller, lease_for


@pytest.fixture
def services(serve, connect):
    """`await services(url)` starts state and a gateway, and gives a Driver and a Caller for one session of each."""

    async def start(url, session="s", **settings):
        state = await serve("state", redis_url=url, **settings)
        gateway = await serve("toolgateway", redis_url=url, state_address=state.address, **settings)
        return Driver(connect(state), None), Caller(connect(gateway), lease_for(session, TENANT))

    return start
