"""`langgraph dev`, with all that slows it switched off: reloading, the check for blocking calls, logs and its files."""

import contextlib
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.systems.agent_server import AgentServer
from benchmarks.systems.servers import HOST


class LangGraphDev:
    durability = "none: in memory, with disable_persistence"

    def __init__(self, server, pid):
        self.servers = {"server": pid}
        self.versions = {"langgraph-api": version("langgraph-api")}
        self._server, self._sessions = server, []

    async def prepare(self, callers):
        while self._sessions:
            await self._server.delete(self._sessions.pop())
        await self._server.connect(callers)

    async def run(self, agent, session, input, caller):
        self._sessions.append(session)
        return await self._server.wait(agent, session, input, caller)

    def watch(self, agent, session, input, caller):
        self._sessions.append(session)
        return self._server.watch(agent, session, input, caller)


@contextlib.asynccontextmanager
async def start():
    server = AgentServer()
    command = [Path(sys.executable).with_name("langgraph"), "dev", f"--host={HOST}", f"--port={server.port}"]
    command += [
        "--no-browser",
        "--no-reload",
        "--allow-blocking",
        "--n-jobs-per-worker=500",
        "--server-log-level=error",
    ]
    async with server.running(command, "/ok", {"disable_persistence": True}, {"LOG_LEVEL": "ERROR"}) as pid:
        yield LangGraphDev(server, pid)
