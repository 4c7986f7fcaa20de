"""A real Prometheus on loopback, and the files of deploy/ that it is tested with."""

import contextlib
import json
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import yaml

from tests.support.redis import free_port
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
MANUAL = (ROOT / "docs/guides/monitoring.md").read_text()
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}
DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in (DEPLOY / "grafana/dashboards").glob("*.json")}
assert ALERTS and DASHBOARDS, "the tests that walk these would pass on nothing"


def program(name):
    path = shutil.which(name)
    assert path, f"PATH has no {name}; run scripts/install.sh prometheus"
    return path


class Prometheus:
    def __init__(self, http, targets):
        self._http = http
        self._targets = targets
        self._count = 0

    def watch(self, processes):
        groups = [
            {"targets": [urlsplit(process["metrics"]).netloc], "labels": {"service": process["service"]}}
            for process in processes
            if process["metrics"]
        ]
        self._targets.write_text(json.dumps(groups))
        self._count = len(groups)

    def ask(self, path, **parameters):
        response = self._http.get(path, params=parameters)
        assert response.is_success, (parameters, response.text)
        return response.json()["data"]

    def query(self, expression, **parameters):
        return self.ask("query", query=expression, **parameters)["result"]

    def wait_for(self, *expressions):
        deadline = time.monotonic() + 60

        def all_seen():
            nonlocal expressions
            expressions = [expression for expression in expressions if not self.query(expression)]
            assert time.monotonic() < deadline, f"no data for {expressions}"
            return not expressions

        until(all_seen, 90)

    def scrape(self):
        """Wait for a new scrape of every target, and return the time."""
        self.wait_for(f"count(timestamp(up) > {time.time()} and up == 1) == {self._count}")
        return time.time()


@contextlib.contextmanager
def prometheus_server(folder):
    """With the shipped config and rules, but with no target yet, and scraping each second."""
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    config, targets, address = folder / "prometheus.yml", folder / "targets.json", f"127.0.0.1:{free_port()}"
    config.write_text(config.read_text().replace("15s", "1s"))
    targets.write_text("[]")
    options = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}", f"--web.listen-address={address}"]
    with (
        subprocess.Popen([program("prometheus"), *options, "--log.level=warn"]) as server,
        httpx.Client(base_url=f"http://{address}/api/v1/", timeout=30, trust_env=False) as http,
    ):

        def answers():
            with contextlib.suppress(httpx.TransportError):
                return http.get("rules").is_success

        try:
            until(answers)
            yield Prometheus(http, targets)
        finally:
            server.kill()
