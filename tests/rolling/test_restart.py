"""Every service is replaced under load, as Kubernetes does it: a new pod gets ready, then an old one gets SIGTERM."""

import collections
import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stepwell import Client
from stepwell._dev.group import owned_process_group
from stepwell._dev.services import STEPWELL
from stepwell._serving.process import DEFAULT_PORTS
from tests.deploy.network import is_serving, network
from tests.support.checks import nonempty
from tests.support.redis import redis_server
from tests.support.sql import sqlite_in
from tests.support.waiting import until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="each replica needs a loopback address of its own"),
]

REPLICAS, USERS, MOST_RUNS = 2, 32, 2000
WRITES = {"scheduler": ["charge", "email"], "toolgateway": ["ship", "stamp"]}
TOOLS = [*WRITES["scheduler"], *WRITES["toolgateway"]]
# Longer than the time that a closing server gives to open calls, and far shorter than the grace period.
LONG_STEP = 3.0


class Fleet:
    def __init__(self, folder, dns, redis_url, group):
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self._folder, self._dns, self._group = folder, dns, group
        self.targets = {name: dns.target(f"{name}:{port}") for name, port in DEFAULT_PORTS.items()}
        self._env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("STEPWELL_")},
            **{f"STEPWELL_{name.upper()}_ADDRESS": target for name, target in self.targets.items()},
            "STEPWELL_REDIS_URL": redis_url,
            "STEPWELL_DATABASE_URL": sqlite_in(folder),
            "LEDGER": str(self.ledger),
        }

    def start(self, service):
        # As under publishNotReadyAddresses, DNS lists a replica from before its start until after its end.
        self._dns.names[service].append(host := self._dns.new_address())
        with (self._folder / f"{service}-{host}.log").open("w") as log:
            process = subprocess.Popen(
                [*STEPWELL, "serve", service, f"--host={host}"],
                cwd=Path(__file__).with_name("project"),
                # Replicas in pods would differ by their host names.
                env=self._env | {"STEPWELL_SCHEDULER__NAME": host},
                stdout=log,
                stderr=log,
                process_group=self._group,
            )
        until(lambda: process.poll() is not None or is_serving(f"{host}:{DEFAULT_PORTS[service]}"), 90)
        assert process.poll() is None, Path(log.name).read_text()
        return host, process

    def roll(self, service, old):
        for _, process in old:
            self.start(service)
            if service in WRITES:
                until(lambda: self.writes_under_way(process.pid))  # noqa: B023
            process.terminate()
        for host, process in old:
            assert process.wait(60) == 0
            self._dns.names[service].remove(host)

    def notes(self):
        return [tuple(line.split()) for line in self.ledger.read_text().split("\n")[:-1]]

    def writes_under_way(self, pid):
        return sum(1 if event == "began" else -1 for event, *_, owner in self.notes() if owner == str(pid))


@pytest.fixture
def fleet(tmp_path):
    with network() as dns, redis_server(tmp_path) as url, owned_process_group() as group:
        yield Fleet(tmp_path, dns, url, group)


def converse(client, orders, stop):
    """Submit and watch runs, one after another. Each has one long write, and three quick ones."""
    seen = []
    while not stop.is_set() and (order := next(orders)) < MOST_RUNS:
        # Runs that kept in step would leave a replica idle now and then, which makes its stop easy.
        long = LONG_STEP + random.Random(order).uniform(0, 2)
        steps = [[name, long if name == TOOLS[order % len(TOOLS)] else 0.01] for name in TOOLS]
        message = {"role": "user", "content": json.dumps({"order": str(order), "steps": steps})}
        handle = client.submit("clerk", {"messages": [message]})
        seen.append((str(order), list(handle.events()), handle.get()))
    return seen


@pytest.mark.timeout(300)
def test_a_rolling_restart_of_every_service_fails_and_pauses_no_run(fleet):
    orders, stop = itertools.count(), threading.Event()
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(Client(fleet.targets["scheduler"], ""))
        pool = stack.enter_context(ThreadPoolExecutor(USERS + REPLICAS * len(DEFAULT_PORTS)))
        stack.callback(stop.set)
        old = {name: pool.map(fleet.start, [name] * REPLICAS) for name in DEFAULT_PORTS}
        old = {name: list(replicas) for name, replicas in old.items()}
        users = [pool.submit(converse, client, orders, stop) for _ in range(USERS)]
        list(pool.map(fleet.roll, old, old.values()))
        stop.set()
        seen = [one for user in users for one in user.result()]

        assert collections.Counter((run.state, run.reason) for *_, run in seen) == {("SUCCEEDED", None): len(seen)}
        until(lambda: all(len(client.run(run.id).trace().steps) >= 2 * len(TOOLS) + 1 for *_, run in seen))

    assert sorted(note[:3] for note in fleet.notes()) == sorted(
        itertools.product(["began", "ended"], TOOLS, [order for order, *_ in seen])
    )
    for _, events, run in nonempty(seen):
        assert [event.sequence for event in events] == list(range(1, len(events) + 1))
        assert "".join(event.text for event in events) == run.output["messages"][-1]["content"] == "done done done done"
        states = [event.state for event in events if event.kind == "STATE"]
        assert states[-1] == "SUCCEEDED"
        assert "PAUSED" not in states
    owners = {(order, owner) for _, name, order, owner in fleet.notes() if name in WRITES["scheduler"]}
    assert len(owners) > len(seen), "no run moved between schedulers"
