"""Concurrent runs through two gateways, against a loopback API that bans whoever exceeds 5 requests a second."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from stepwell import Client
from stepwell._dev.ports import Ports
from stepwell.testing import Deployment

ALLOWED = 5
_CONFIG = Path(__file__).with_name("stepwell.toml")


@dataclass(frozen=True)
class Outcome:
    requests: int
    banned: int
    share_of_rate: float
    calls_by_gateway: list[float]


class _Api(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        with server.lock:
            server.arrivals.append(now := time.monotonic())
            server.banned += server.banned > 0 or sum(now - then < 1 for then in server.arrivals) > ALLOWED
        self.send_response(403 if server.banned else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


def measure(runs):
    """Each of two schedulers has a gateway of its own."""
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Api))
        api.arrivals, api.banned, api.lock = [], 0, threading.Lock()
        threading.Thread(target=api.serve_forever, daemon=True).start()
        stack.callback(api.shutdown)
        env = {"API_URL": f"http://127.0.0.1:{api.server_port}/"}
        deployment, ports = stack.enter_context(Deployment(_CONFIG, env=env)), stack.enter_context(Ports())
        gateway, metrics = ports.pick(), ports.pick()
        env |= {
            f"STEPWELL_{name.upper()}_ADDRESS": deployment.processes(name)[0]["address"]
            for name in ("state", "observer")
        }
        env |= {"STEPWELL_TOOLGATEWAY_ADDRESS": f"127.0.0.1:{gateway}", "STEPWELL_REDIS_URL": deployment.redis_url}
        env["STEPWELL_DATABASE_URL"] = deployment.database_url
        for service, port, metrics_port in (("toolgateway", gateway, metrics), ("scheduler", 0, 0)):
            options = [f"--config={_CONFIG}", f"--port={port}", f"--metrics-port={metrics_port}", "--http-port=0"]
            command = [sys.executable, "-m", "stepwell", "serve", service, *options]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | env, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
        _wait_for_both(deployment.client)
        for run in [deployment.client.submit("caller", {"messages": ["go"]}) for _ in range(runs)]:
            run.wait(300)
        # The first five need no wait, so the rest are what the time was spent on.
        share = (len(api.arrivals) - ALLOWED) / (api.arrivals[-1] - api.arrivals[0]) / ALLOWED
        urls = deployment.processes("toolgateway")[0]["metrics"], f"http://127.0.0.1:{metrics}/metrics"
        return Outcome(len(api.arrivals), api.banned, share, [_calls_run(url) for url in urls])


def _wait_for_both(client: Client):
    deadline = time.monotonic() + 60
    while len(client.ring().members) < 2:
        if time.monotonic() > deadline:
            raise TimeoutError("the second scheduler did not start")
        time.sleep(0.1)


def _calls_run(url):
    with urllib.request.urlopen(url) as response:
        return float(re.search(r'stepwell_tool_calls_total\{verdict="run"\} (\S+)', response.read().decode())[1])
