import asyncio
import contextlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import structlog
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.responses import Response

from tests.hosted.calling import PROJECT, has_ended, kind_of
from tests.hosted.project.crm_server import make_server
from tests.support.redis import free_port
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
STDIO = {"command": ["python", "crm_server.py"], "start_timeout": 60}


class Front:
    """A proxy before an MCP server. It can refuse requests, or let only the protocol with sessions through."""

    def __init__(self, sessions=False):
        self.sessions = sessions
        self.refuse = lambda headers: None
        self._app = None

    @contextlib.asynccontextmanager
    async def backed_by(self, server):
        self._app = server.streamable_http_app()
        async with self._app.router.lifespan_context(self._app):
            yield

    async def __call__(self, scope, receive, send):
        headers = Headers(scope=scope)
        is_too_new = self.sessions and headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
        await (Response(status_code=400) if is_too_new else self.refuse(headers) or self._app)(scope, receive, send)


@contextlib.asynccontextmanager
async def listening(front):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(front, lifespan="off", log_config=None, ws="none", interface="asgi3"))
        server.capture_signals = contextlib.nullcontext
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = server.force_exit = True
            await serving


@contextlib.asynccontextmanager
async def over_http(server, sessions=False):
    front = Front(sessions)
    async with listening(front) as front.url, front.backed_by(server):
        yield front


async def gathered(tools, count, **options):
    async def have_arrived():
        return await tools.call("crm_gathered", **options) == str(count)

    await eventually(have_arrived)


async def test_tools_take_the_servers_name_and_its_hints_count_only_if_it_is_trusted(hosting):
    async with over_http(make_server()) as front:
        chosen = {"url": front.url, "tools": ["find", "notes.put", "dump"]}
        tools = await hosting(
            mcp={"crm": chosen | {"trusted": True}, "other": chosen}, tools={"other_dump": {"effect": "read"}}
        )

        assert await tools.effects() == {
            "crm_find": "read",
            "crm_notes_put": "idempotent",
            "crm_dump": "write",
            "other_find": "write",
            "other_notes_put": "write",
            "other_dump": "read",
        }
        assert await tools.call("crm_find", {"name": "Ann"}) == "Ann is customer 7"
        assert await tools.call("crm_notes_put") == "stored\n[image/png, 5 bytes]"
        assert len(await tools.call("crm_dump", {"size": 6_000_000})) == 6_000_000
        failure = await tools.failure("crm_find", {"name": "nobody"})
        assert (kind_of(failure), "no such customer" in str(failure)) == ("final", True)


async def test_a_stdio_server_is_started_again_and_a_write_that_it_dies_in_is_unknown(hosting, tmp_path, monkeypatch):
    monkeypatch.setenv("CRM_KEY", "abc")
    tools = await hosting(mcp={"crm": STDIO | {"env": {"KEY": "${env.CRM_KEY}"}}})
    assert [await tools.call("crm_variable", {"name": name}) for name in ("KEY", "CRM_KEY")] == ["abc", "unset"]
    first = psutil.Process(int(await tools.call("crm_process")))
    group = first.parent().parent()

    first.kill()
    await eventually(lambda: not group.is_running())
    await tools.all()

    assert str(first.pid) not in (await tools.call("crm_process", {"child": True})).split()
    assert kind_of(await tools.failure("crm_write_and_die", {"path": str(tmp_path / "log")})) == "unknown"
    assert (tmp_path / "log").read_text() == "written\n"


async def test_an_http_server_that_dies_in_a_write_leaves_it_unknown_and_later_calls_unsent(hosting, tmp_path):
    port = free_port()
    with subprocess.Popen([sys.executable, PROJECT / "crm_server.py", str(port)]) as server:  # noqa: ASYNC220
        try:
            tools = await hosting(mcp={"crm": {"url": f"http://127.0.0.1:{port}/mcp", "refresh": "1s"}})
            await eventually(tools.effects, 60)

            assert kind_of(await tools.failure("crm_write_and_die", {"path": str(tmp_path / "log")})) == "unknown"
            await asyncio.to_thread(server.wait)
            assert kind_of(await tools.failure("crm_write_and_die", {"path": str(tmp_path / "log")})) == "retryable"
            assert (tmp_path / "log").read_text() == "written\n"
        finally:
            server.kill()


async def test_a_session_that_a_restart_lost_is_opened_again(hosting):
    front = Front(sessions=True)
    async with listening(front) as url:
        async with front.backed_by(make_server()):
            tools = await hosting(mcp={"crm": {"url": url}})
            await tools.call("crm_find", {"name": "Ann"})
        async with front.backed_by(make_server()):
            results = await asyncio.gather(*(tools.call("crm_find", {"name": name}) for name in "ABC"))

    assert results == [f"{name} is customer 7" for name in "ABC"]


@pytest.mark.parametrize("transport", ["stdio", "http", "http with sessions"])
async def test_cancelling_one_of_twenty_calls_leaves_the_rest(hosting, transport):
    async with over_http(make_server(), sessions="sessions" in transport) as front:
        tools = await hosting(mcp={"crm": STDIO if transport == "stdio" else {"url": front.url}})
        await tools.all()
        first, *rest = (asyncio.create_task(tools.call("crm_gather", {"number": number})) for number in range(20))
        await gathered(tools, 20)

        first.cancel()
        await gathered(tools, 19)
        await tools.call("crm_gathered", {"release": True})

        assert await asyncio.gather(*rest) == [str(number) for number in range(1, 20)]
        assert first.cancelled()


@pytest.mark.parametrize("loops", [False, True])
async def test_every_page_of_tools_is_read_and_a_cursor_that_repeats_is_noticed(hosting, loops):
    async def list_tools(context, params):
        start = int(params.cursor) if params and params.cursor else 0
        page = [types.Tool(name=f"t{start + number}", input_schema={"type": "object"}) for number in range(40)]
        return types.ListToolsResult(tools=page, next_cursor=str(start + 40) if start < 80 else "80" if loops else None)

    async with over_http(Server("big", on_list_tools=list_tools)) as front:
        with structlog.testing.capture_logs() as logs:
            names = set(await (await hosting(mcp={"big": {"url": front.url}})).all())

    assert names == {f"big_t{number}" for number in range(120)}
    assert any("never ends" in line["event"] for line in logs) == loops


@pytest.mark.parametrize("sessions", [False, True])
async def test_calls_at_one_time_each_carry_their_own_credentials(hosting, sessions):
    async with over_http(make_server(), sessions) as front:
        front.refuse = lambda headers: headers.get("authorization") not in ("list", "a", "b") and Response(None, 401)
        credentials = {"headers": {"authorization": "${secrets.TOKEN}"}, "list_headers": {"authorization": "list"}}
        tools = await hosting(mcp={"crm": {"url": front.url, **credentials}})

        calls = asyncio.gather(
            *(tools.call("crm_gather", {"number": n}, secrets={"TOKEN": token}) for n, token in enumerate("ab"))
        )
        await gathered(tools, 2, secrets={"TOKEN": "a"})
        await tools.call("crm_gathered", {"release": True}, secrets={"TOKEN": "a"})

        assert await calls == ["0 a", "1 b"]
        refusal = await tools.failure("crm_gathered", secrets={"TOKEN": "c"})
        assert (kind_of(refusal), "401" in str(refusal)) == ("final", True)


async def test_a_server_that_asks_for_a_pause_gets_it(hosting):
    async with over_http(make_server()) as front:
        tools = await hosting(mcp={"crm": {"url": front.url}})
        await tools.all()
        front.refuse = lambda headers: Response(None, 429, {"retry-after": "9"})

        failure = await tools.failure("crm_find", {"name": "Ann"})

    assert (kind_of(failure), failure.retry_after) == ("retryable", 9)


async def test_servers_that_cannot_start_hold_nothing_up_and_leave_no_process(hosting):
    before = set(psutil.Process().children(recursive=True))
    commands = {"absent": ["no-such-program"], "quits": ["false"], "silent": ["sleep", "600"]}
    tools = await hosting(
        mcp={name: {"command": command, "start_timeout": "300ms"} for name, command in commands.items()},
        tools={"refund": {"python": "shop_tools.py:refund"}},
    )

    assert await tools.effects() == {"refund": "write"}
    started = set(psutil.Process().children(recursive=True)) - before
    await tools.close()
    assert started
    await eventually(lambda: all(has_ended(process.pid) for process in started))


@pytest.mark.skipif(not shutil.which("npm"), reason="MCP's reference server needs Node.js")
async def test_the_reference_server_works(hosting):
    await asyncio.to_thread(subprocess.run, [ROOT / "scripts" / "install.sh", "mcp"], check=True)
    program = ROOT / ".tools" / "everything" / "node_modules" / ".bin" / "mcp-server-everything"
    tools = await hosting(mcp={"all": {"command": [str(program), "stdio"], "trusted": True, "start_timeout": 60}})

    assert (await tools.effects())["all_echo"] == "read"
    assert await tools.call("all_echo", {"message": "héllo"}) == "Echo: héllo"
    assert await tools.call("all_get-sum", {"a": 2, "b": 3}) == "The sum of 2 and 3 is 5."
    assert "[image/png, " in await tools.call("all_get-tiny-image")
    assert "[resource: " in await tools.call("all_get-resource-links", {"count": 1})
    assert kind_of(await tools.failure("all_get-sum", {"a": "two"})) == "final"
