"""The test's side of tests/scheduler/agents: one session, its probes, and shorthand for its messages."""

import json
import signal
import uuid
from pathlib import Path

from tests.support.deployments import InProcessDeployment
from tests.support.waiting import until

CONFIG = Path(__file__).parents[1] / "scheduler/agents/stepwell.toml"


def deploy(folder, config=CONFIG, env=None, *, using=InProcessDeployment, **options):
    deployment = using(config, env={"PROBE_DIR": str(folder), **(env or {})}, **options)
    deployment.probe_dir = folder
    return deployment


def say(*replies):
    """A message that dictates the model's replies."""
    return {"messages": [{"role": "user", "content": json.dumps(replies)}]}


def results(run):
    return [message["content"] for message in run.output["messages"] if message["type"] == "tool"]


class Chat:
    def __init__(self, deployment, id=None):
        self.deployment = deployment
        self.client = deployment.client
        self.id = id or uuid.uuid4().hex
        self.session = self.client.session(self.id)

    def submit(self, agent, input, **options):
        return self.client.submit(agent, input, session=self.id, **{"stream": True} | options)

    def run(self, agent, input, **options):
        return self.finish(self.submit(agent, input, **options))

    def finish(self, handle):
        run = handle.wait(60)
        assert run.state == "SUCCEEDED", run.error.traceback if run.error else run
        return run

    def notes(self, name):
        file = self._file(name)
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def hold(self, *names):
        for name in names:
            self._file(f"{name}.hold").touch()

    def release(self, *names):
        for name in names:
            self._file(f"{name}.hold").unlink()

    def reach(self, name, times=1):
        """Wait until the graph has come to a gate."""
        until(lambda: len(self.notes(name)) >= times)

    def scheduler_at(self, name, times=1):
        """Wait until the graph has come to a gate, and give the index of the scheduler's process that runs it."""
        self.reach(name, times)
        return [process["pid"] for process in self.deployment.processes("scheduler")].index(self.notes(name)[-1])

    def crash_at(self, name, signal=signal.SIGKILL):
        """Kill the scheduler that waits at a held gate, and open the gate for its successor."""
        self.deployment.restart("scheduler", self.scheduler_at(name), signal)
        self.release(name)

    def _file(self, name):
        return self.deployment.probe_dir / f"{self.id.encode().hex()}.{name}"
