"""Stepwell and `langgraph dev`, each with a copy of the project and providers of its own."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx
from langgraph_sdk import get_sync_client
from langgraph_sdk.client import SyncLangGraphClient

from stepwell._dev.group import owned_process_group
from stepwell._dev.ports import HOST, Ports
from stepwell.testing import Deployment, tool_call
from tests.support.provider import LocalProvider, Reply
from tests.support.waiting import until

LANGGRAPH = Path(__file__).parents[2] / ".tools/peers/langgraph-dev/bin/langgraph"
NO_TELEMETRY = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}


@dataclass
class Server:
    sdk: SyncLangGraphClient
    providers: list

    @property
    def http(self):
        return self.sdk.http.client

    def thread(self, **options):
        return self.sdk.threads.create(**options)["thread_id"]

    def take_requests(self):
        """What the providers have been sent since the last call."""
        taken = [request for provider in self.providers for request in provider.requests]
        for provider in self.providers:
            provider.requests.clear()
        return taken


def script(messages):
    """Says what follows "say", calls a tool that is named before a JSON object, and repeats a tool's result."""
    last = messages[-1]
    if not isinstance(text := last["content"], str):
        text = text[0].get("text") or f"say {text[0]['content']}"
    if last["role"] == "tool":
        return text
    if call := re.fullmatch(r"(\w+) (\{.*\})", text):
        return Reply("Let me look.", [tool_call(call[1], **json.loads(call[2]))], reasoning="A tool would know.")
    if text.startswith("ponder"):
        return Reply("At last.", silence=0.3)
    return text.removeprefix("say ")


@contextlib.contextmanager
def serving(start, folder):
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    with (
        LocalProvider(script) as provider,
        start(folder, provider.env | NO_TELEMETRY) as url,
        get_sync_client(url=url, api_key=None, timeout=60) as sdk,
    ):
        yield Server(sdk, [provider])


@contextlib.contextmanager
def stepwell(folder, env):
    with Deployment(folder / "langgraph.json", env=env) as deployment:
        yield deployment.http


@contextlib.contextmanager
def langgraph_dev(folder, env):
    assert LANGGRAPH.exists(), "run `scripts/install_peers.sh langgraph_dev`"
    log = folder / "server.log"
    with Ports() as ports, log.open("wb") as output, contextlib.ExitStack() as reaped, owned_process_group() as group:
        port = ports.pick()
        command = [LANGGRAPH, "dev", f"--host={HOST}", f"--port={port}", "--no-browser", "--no-reload"]
        command += ["--allow-blocking", "--n-jobs-per-worker=10"]
        server = reaped.enter_context(
            subprocess.Popen(
                command, cwd=folder, env=os.environ | env, stdout=output, stderr=output, process_group=group
            )
        )

        def answers():
            assert server.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://{HOST}:{port}/ok").is_success

        until(answers, 90)
        yield f"http://{HOST}:{port}"
