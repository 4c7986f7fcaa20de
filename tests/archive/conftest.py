import pytest

from tests.archive.movers import open_mover
from tests.state.conftest import start, state  # noqa: F401


@pytest.fixture
async def mover(serve, redis_url):
    """Moves state's idle sessions when a test says so. The service's own waits ten minutes."""
    return await open_mover(await serve("state", redis_url=redis_url))
