import pytest
import redis

from tests.state.driver import Driver


@pytest.fixture
def start(serve, connect, redis_url):
    """`await start(queue={...})` starts a replica of the state service, and gives a Driver for it."""
    with redis.Redis.from_url(redis_url) as client:

        async def start_replica(**settings):
            return Driver(connect(await serve("state", redis_url=redis_url, **settings)), client)

        yield start_replica


@pytest.fixture
async def state(start):
    return await start()
