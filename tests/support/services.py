"""Real services in the test's own process, each on its own gRPC port."""

import contextlib
import importlib

import pytest

from stepwell._config import Settings
from stepwell._serving.batch_channel import BatchChannel
from stepwell._serving.host import Host


@pytest.fixture
async def serve(database_url):
    """`await serve("state", redis_url=...)` starts a service, and gives its Host. All stop when the test ends."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(name, port=0, **settings):
            host = Host(Settings(**{"database_url": database_url} | settings), "127.0.0.1", port)
            setup = importlib.import_module(f"stepwell_{name}.service").setup
            return await stack.enter_async_context(host.running(setup))

        yield start


@pytest.fixture
async def connect(serve):
    """`connect(host)` gives a BatchChannel to a service."""
    async with contextlib.AsyncExitStack() as stack:

        def open_channel(host):
            channel = BatchChannel("tested", host.address, host.dialer)
            stack.push_async_callback(channel.close)
            return channel

        yield open_channel
