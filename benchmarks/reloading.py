"""How long a development server takes to start, and to serve an edit."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

from benchmarks import meter
from benchmarks.systems import PEERS
from benchmarks.systems.servers import HOST, free_port
from stepwell._dev.group import owned_process_group

SERVERS = {
    "stepwell": ([sys.executable, "-P", "-m", "stepwell", "dev", "--port=0"], "--http-port", "Redis and SQLite"),
    "langgraph-dev": (
        [PEERS / "langgraph-dev/bin/langgraph", "dev", f"--host={HOST}", "--no-browser"],
        "--port",
        "none: in memory, saved now and then",
    ),
}
"""Each server's command, its option for the HTTP port, and its durability."""
TIMES = ("start", "reload")
_NO_TELEMETRY = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
_GIVE_UP_SECONDS = 180
_POLL_SECONDS = 0.05
_REST_SECONDS = 1.0
_AGENT = """\
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import FakeListChatModel
from pydantic import BaseModel


class Context(BaseModel):
    {mark}_field: str = ""


graph = create_agent(FakeListChatModel(responses=[{mark!r}]), context_schema=Context)
"""


def measure(system, edits):
    """The start and the median edit, in seconds and in CPU seconds, and the memory after the last edit."""
    command, port_option, durability = SERVERS[system]
    if not Path(command[0]).exists():
        sys.exit(f"error: there is no {command[0]}; run `scripts/install_peers.sh langgraph_dev`")
    port = free_port()
    with (
        tempfile.TemporaryDirectory(prefix="bench-reload-") as name,
        httpx.Client(base_url=f"http://{HOST}:{port}", timeout=_GIVE_UP_SECONDS, trust_env=False, verify=False) as http,
        contextlib.ExitStack() as reaped,
        owned_process_group() as group,
    ):
        folder, marks = Path(name), ("v" * length for length in itertools.count(1))
        (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": {"a": "./agent.py:graph"}}))
        mark, log = _edit(folder, marks), reaped.enter_context(tempfile.TemporaryFile())
        env, began = os.environ | _NO_TELEMETRY, time.monotonic()
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        options = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        server = reaped.enter_context(
            subprocess.Popen([*command, f"{port_option}={port}"], process_group=group, **options)
        )
        servers, taken, cpu = {"server": server.pid}, [], [0.0]
        for turn in range(edits + 1):
            if turn:
                began, mark = time.monotonic(), _edit(folder, marks)
            loaded = _wait_for(http, server, mark) - began
            _run(http, mark)
            taken.append((loaded, time.monotonic() - began))
            time.sleep(_REST_SECONDS)
            cpu.append(meter.cpu_seconds(servers)["server"])
        memory = meter.memory_mb(servers)["server"]
    return {"durability": durability}, {
        "start_s": taken[0][0],
        "reload_s": median(loaded for loaded, _ in taken[1:]),
        "first_answer_s": taken[0][1],
        "new_answer_s": median(answered for _, answered in taken[1:]),
        "start_cpu_s": cpu[1],
        "reload_cpu_s": median(after - before for before, after in itertools.pairwise(cpu[1:])),
        "memory_mb": memory,
    }


def _edit(folder, marks):
    """Each text has a new length, so that no server takes it for the one that Python has cached."""
    (folder / "agent.py").write_text(_AGENT.format(mark=(mark := next(marks))))
    return mark


def _wait_for(http, server, mark):
    """When the server first gives the schema that has this mark. A run would add the peer's wait for its next poll."""
    give_up = time.monotonic() + _GIVE_UP_SECONDS
    while server.poll() is None and time.monotonic() < give_up:
        with contextlib.suppress(httpx.TransportError):
            if (found := http.post("/assistants/search", json={})).is_success and found.json():
                schemas = http.get(f"/assistants/{found.json()[0]['assistant_id']}/schemas")
                if f'"{mark}_' in schemas.text:
                    return time.monotonic()
        time.sleep(_POLL_SECONDS)
    raise RuntimeError(f"{server.args[0]} did not serve the edit")


def _run(http, mark):
    body = {"assistant_id": "a", "input": {"messages": [{"role": "user", "content": "Hello"}]}}
    if (answer := http.post("/runs/wait", json=body).raise_for_status().json()["messages"][-1]["content"]) != mark:
        raise RuntimeError(f"a run answered {answer!r}, not {mark!r}")
