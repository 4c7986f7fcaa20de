"""A gateway in a process of its own, where it starts programs beside gRPC's threads."""

import contextlib
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from stepwell import Client
from stepwell._dev.services import STEPWELL
from stepwell.errors import Unavailable
from tests.hosted.calling import PROJECT, has_ended
from tests.support.checks import nonempty
from tests.support.ports import refusing_address
from tests.support.redis import free_port
from tests.support.sql import sqlite_in
from tests.support.waiting import until

SERVER = """
[mcp.crm]
command = ["python", "crm_server.py"]
start_timeout = "60s"
[tools.crm_process]
effect = "read"
retries = 3
backoff = "10ms"
"""


@contextlib.contextmanager
def gateway(folder, redis_url, config):
    (folder / "stepwell.toml").write_text(f"root = '{PROJECT}'\n{config}")
    port = free_port()
    command = [*STEPWELL, "serve", "toolgateway", f"--port={port}", "--metrics-port=0"]
    with refusing_address() as state, Client(f"127.0.0.1:{port}") as client:
        env = os.environ | {"STEPWELL_REDIS_URL": redis_url, "STEPWELL_STATE_ADDRESS": state}
        env["STEPWELL_DATABASE_URL"] = sqlite_in(folder)

        def lists_tools():
            with contextlib.suppress(Unavailable):
                return client.tools()

        with subprocess.Popen(command, cwd=folder, env=env) as process:
            try:
                until(lists_tools, 60)
                yield process, client
            finally:
                process.kill()


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_a_server_with_a_child_is_replaced_twenty_times_under_traffic_and_no_process_is_left(tmp_path, redis_url):
    done, seen = threading.Event(), set()

    def traffic():
        answered = 0
        while not done.wait(0.01):
            answered += bool(client.tools())
        return answered

    def start_child():
        pids = [int(pid) for pid in client.call_tool("crm_process", {"child": True}).text.split()]
        seen.update(pids)
        return pids

    with gateway(tmp_path, redis_url, SERVER) as (process, client), ThreadPoolExecutor() as threads:
        background = threads.submit(traffic)
        try:
            for _ in range(20):
                server, child = start_child()
                psutil.Process(server).kill()
                until(lambda: has_ended(child))  # noqa: B023
        finally:
            done.set()
        assert background.result()
        start_child()
        family = [one.pid for one in psutil.Process(process.pid).children(recursive=True)]
        process.kill()

    assert len(seen) == 42
    until(lambda: all(map(has_ended, [*seen, *nonempty(family)])))


def test_a_gateway_with_no_mcp_server_loads_neither_mcp_nor_langchain(tmp_path, redis_url):
    with gateway(tmp_path, redis_url, 'tools.loaded.python = "shop_tools.py:loaded"') as (process, client):
        reply = client.call_tool("loaded", {"names": ["redis", "mcp", "langchain_core", "langgraph"]})
        process.terminate()

        assert (reply.text, process.wait()) == ('["redis"]', 0)
