import asyncio

import pytest

from chaos.links import Link
from tests.support.redis import free_port


@pytest.fixture
async def echo():
    """A way to connect, through a link, to a server that echoes; the link; and what the server has heard."""
    heard, writers = asyncio.Queue(), []

    async def serve(reader, writer):
        writers.append(writer)
        while data := await reader.read(100):
            heard.put_nowait(data)
            writer.write(data)

    async def connect():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writers.append(writer)
        return reader, writer

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        link = Link(port := free_port(), f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
        await link.open()
        yield connect, link, heard
        await link.close()
        for writer in writers:
            writer.close()


async def echoing(connect):
    reader, writer = await connect()
    writer.write(b"1")
    assert await reader.read(100) == b"1"
    return reader, writer


async def test_a_cut_ends_connections_and_refuses_new_ones_while_it_lasts(echo):
    connect, link, _ = echo
    reader, _ = await echoing(connect)
    async with link.cut():
        assert await reader.read() == b""
        assert await (await connect())[0].read() == b""
    await echoing(connect)


async def test_a_stall_delivers_everything_once_it_is_over(echo):
    connect, link, _ = echo
    reader, writer = await echoing(connect)
    async with link.stall():
        writer.write(b"2")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reader.read(100), 0.1)
    assert await reader.read(100) == b"2"


async def test_a_muted_link_delivers_a_request_and_loses_its_reply(echo):
    connect, link, heard = echo
    reader, writer = await echoing(connect)
    async with link.mute():
        writer.write(b"2")
        assert [await heard.get(), await heard.get()] == [b"1", b"2"]
    assert await reader.read() == b""


async def test_another_route_rewrites_its_replies_and_shares_the_links_faults(echo):
    _, inner, _ = echo
    link = Link(free_port(), inner.address)
    link.add_route(port := free_port(), inner.address, {b"far": b"own"})
    await link.open()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"far")
    assert await reader.read(100) == b"own"
    async with link.cut():
        assert await reader.read() == b""
    writer.close()
    await link.close()
