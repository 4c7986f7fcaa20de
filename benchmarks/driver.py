"""Starts one system and measures it, in a fresh process of the environment that the system is installed in."""

import gc
import importlib
import json
import os
import pkgutil
import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import uvloop

from benchmarks import provider
from benchmarks.systems import ROOT, SYSTEMS

# No tracing service, analytics or version check, and nothing from the shell that would change a system's defaults.
_QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "NO_PROXY": "127.0.0.1,localhost",
}
_FOREIGN = (
    *("LANGCHAIN_", "LANGSMITH_", "LANGGRAPH_", "LANGFUSE_", "OPENAI_", "OTEL_"),
    *("PG", "POSTGRES_", "DATABASE_", "REDIS_"),
)


def measure_apart(system, function, options=None, checkout=None, **arguments):
    """The system's description, and what `await function(started_system, **arguments)` returns.

    `options` go to the system's `start`. All of these travel as JSON. With a `checkout` of another commit, its code
    and its environment are used.
    """
    python = checkout / ".venv/bin/python" if checkout else SYSTEMS[system].python
    if not Path(python).exists():
        sys.exit(f"error: {system} is not installed; run scripts/install_peers.sh")
    job = [system, f"{function.__module__}:{function.__name__}", options or {}, arguments]
    env = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)} | _QUIET
    if SYSTEMS[system].environment:
        env.pop("PYTHONPATH", None)
    with tempfile.NamedTemporaryFile("r") as reply, provider.serving() as env[provider.ADDRESS_VARIABLE]:
        command = [python, "-m", __name__, reply.name, json.dumps(job)]
        with subprocess.Popen(command, cwd=checkout or ROOT, env=env) as driver:
            try:
                driver.wait()
            finally:
                # After Ctrl-C it is stopping its servers.
                driver.wait()
        if driver.returncode:
            sys.exit(f"error: measuring {system} failed; the cause is above")
        return json.load(reply)


def tune_collector():
    """As Stepwell's services do."""
    gc.set_threshold(50_000, 10, 1)


async def _measure(name, function, options, arguments):
    async with importlib.import_module(f"benchmarks.systems.{name.replace('-', '_')}").start(**options) as system:
        versions = {"python": platform.python_version(), "langgraph": version("langgraph"), **system.versions}
        about = {"durability": system.durability, "versions": versions}
        return about, await pkgutil.resolve_name(function)(system, **arguments)


if __name__ == "__main__":
    tune_collector()
    try:
        Path(sys.argv[1]).write_text(json.dumps(uvloop.run(_measure(*json.loads(sys.argv[2])))))
    except KeyboardInterrupt:
        sys.exit(130)
