"""A client of LangGraph's HTTP API, and the project that `langgraph dev` and Aegra serve."""

import contextlib
import json
import os
import tempfile
from pathlib import Path

import httpx
import orjson

from benchmarks.systems import ROOT
from benchmarks.systems.servers import HOST, free_port, serving

_GRAPHS = """\
import gc

from benchmarks.driver import tune_collector
from benchmarks.graphs import guarded, lean, real, slow

tune_collector()
gc.freeze()
"""


class AgentServer:
    """Plain HTTP, with a client for each caller: the SDK, or one shared pool, would cost the peer more CPU."""

    def __init__(self, port=None):
        self.port = port or free_port()
        self._clients = []

    @contextlib.asynccontextmanager
    async def running(self, command, health, config, env):
        with tempfile.TemporaryDirectory(prefix="bench-server-") as folder:
            _write_project(Path(folder), config)
            await self.connect(1)
            env = os.environ | env | {"PYTHONPATH": str(ROOT)}
            try:
                async with serving(command, folder, lambda: self._answers(health), env=env) as pid:
                    yield pid
            finally:
                await self.connect(0)

    async def connect(self, callers):
        for client in self._clients:
            await client.aclose()
        # There is no TLS to verify, and loading the certificates takes 20 ms for each client.
        options = {"base_url": f"http://{HOST}:{self.port}", "timeout": 600, "trust_env": False, "verify": False}
        self._clients = [httpx.AsyncClient(**options) for _ in range(callers)]

    async def wait(self, agent, session, input, caller):
        return orjson.loads(await self._start("wait", agent, session, input, caller))["messages"]

    async def stream(self, agent, session, input, caller):
        events = await self._start("stream", agent, session, input, caller, stream_mode=["values"])
        last = events.rpartition(b"event: values")[2].partition(b"data: ")[2]
        return orjson.loads(last.splitlines()[0])["messages"]

    async def watch(self, agent, session, input, caller):
        body, event = _body(agent, input, stream_mode=["messages-tuple"]), None
        async with self._clients[caller].stream("POST", f"/threads/{session}/runs/stream", json=body) as response:
            async for line in response.raise_for_status().aiter_lines():
                field, _, value = line.partition(": ")
                if field == "event":
                    event = value
                elif field == "data" and event == "error":
                    raise RuntimeError(f"a run of {agent} failed: {value}")
                elif field == "data" and event == "messages":
                    message, _ = orjson.loads(value)
                    if "tool_call_id" not in message:
                        yield message["content"]

    async def delete(self, session):
        (await self._clients[0].delete(f"/threads/{session}")).raise_for_status()

    async def _start(self, how, agent, session, input, caller, **options):
        body = _body(agent, input, **options)
        return (
            (await self._clients[caller].post(f"/threads/{session}/runs/{how}", json=body)).raise_for_status().content
        )

    async def _answers(self, path):
        with contextlib.suppress(httpx.TransportError):
            return (await self._clients[0].get(path, timeout=10)).is_success


def _body(agent, input, **options):
    return {"assistant_id": agent, "input": input, "if_not_exists": "create", **options}


def _write_project(folder, config):
    (folder / "served.py").write_text(_GRAPHS)
    graphs = {name: f"./served.py:{name}" for name in ("lean", "guarded", "slow", "real")}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs, **config}))
