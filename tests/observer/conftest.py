"""A test that uses `redis_url` runs with a lone Redis and SQLite, and then with a cluster and PostgreSQL."""

import pytest

from stepwell._sql.database import SqlDatabase
from tests.observer.recording import Recorder
from tests.toolgateway.held_runs import hold_run


@pytest.fixture
async def state(serve, redis_url):
    return await serve("state", redis_url=redis_url)


@pytest.fixture
def start_observer(serve, connect, redis_url, state):
    async def start(**settings):
        return connect(await serve("observer", redis_url=redis_url, state_address=state.address, **settings))

    return start


@pytest.fixture
async def observer(start_observer):
    return await start_observer()


@pytest.fixture
async def run(connect, state):
    return await hold_run(connect(state), "{odd}:id 🙂")


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
async def database(state):
    return await SqlDatabase.open(state, "observer")
