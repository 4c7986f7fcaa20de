import contextlib

import pytest
import redis

from stepwell._archive.keys import ArchiveKey
from stepwell._config import Settings
from stepwell._redis.database import Database
from stepwell._serving.host import Host
from stepwell_toolgateway.hosted.catalog import Catalog
from stepwell_toolgateway.keys import Key
from tests.cli.conftest import cli  # noqa: F401
from tests.hosted.calling import PROJECT, Tools
from tests.hosted.web import Site


@pytest.fixture
def redis_url(standalone_url):
    with redis.Redis.from_url(standalone_url) as client:
        client.flushall()
    return standalone_url


@pytest.fixture
async def hosting(redis_url):
    """`await hosting(tools=...)` opens one replica's catalog. `close()` stops it, as the test's end does."""
    async with contextlib.AsyncExitStack() as replicas:

        async def start(**settings):
            opened = []

            async def setup(host):
                opened.append(await Catalog.open(host, await Database.open(host, "toolgateway", Key, ArchiveKey)))

            stack = await replicas.enter_async_context(contextlib.AsyncExitStack())
            host = Host(Settings(**{"redis_url": redis_url, "root": PROJECT, **settings}), "127.0.0.1", 0)
            await stack.enter_async_context(host.running(setup))
            return Tools(opened[0], stack.aclose)

        yield start


@pytest.fixture
def site():
    with Site() as site:
        yield site
