"""A death ends a scheduler's leases at once, and nothing that only looks like one does."""

import contextlib
import dataclasses
import signal
import socket
import time
from unittest import mock

import pytest
from anyio.from_thread import start_blocking_portal

from chaos.links import Link
from stepwell import Client
from stepwell._dev.ports import Ports
from stepwell._dev.services import Place, Replica, service_program
from stepwell._wire.lifecycle import RETIRE_SIGNAL
from tests.support.deployments import ForkedDeployment
from tests.support.probing import Chat, deploy
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SPARED, HEARD = "still has its port", "has been heard from"


class LinkedDeployment(ForkedDeployment):
    """Has two replicas of state, which the second scheduler reaches through links that can be broken."""

    @contextlib.contextmanager
    def cut(self):
        with contextlib.ExitStack() as stack:
            for link in self._links:
                stack.enter_context(self._portal.wrap_async_context_manager(link.cut()))
            yield

    def kept_down(self, index):
        return mock.patch.object(self._services[index], "start", lambda: None)

    def _start(self, programs, stack):
        ports, self._portal = stack.enter_context(Ports()), stack.enter_context(start_blocking_portal())
        first = next(one for one in programs if one.service == "state")
        replica = Replica("state", "state-1", Place(ports.pick(), 0, ports.pick()))
        states = [first, service_program(replica, self._config, first.env, ports.pick())]
        self._links = [Link(ports.pick(), one.address) for one in states]
        for link in self._links:
            self._portal.call(link.open)
            stack.callback(self._portal.call, link.close)
        for index, ways in enumerate([states, self._links]):
            address = {"STEPWELL_STATE_ADDRESS": f"ipv4:{','.join(one.address for one in ways)}"}
            programs[index] = dataclasses.replace(programs[index], env=programs[index].env | address)
        super()._start([*programs, states[1]], stack)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """No lease lapses within a test, so any takeover is a revocation."""
    env = {"STEPWELL_SCHEDULER__LEASE": "10m"}
    with deploy(tmp_path_factory.mktemp("probes"), schedulers=2, env=env, using=LinkedDeployment) as running:
        yield running


@pytest.fixture
def held(pair):
    """A session, and its run, which waits at a gate on the second scheduler."""
    for address in pair.addresses:
        with Client(address) as client:
            until(lambda: len(client.ring().members) == 2, timeout=60)
    chat = next(one for one in iter(lambda: Chat(pair), None) if pair.client.ring(one.id).session_owner.endswith("1"))
    chat.hold("two")
    run = chat.submit("steps", {})
    assert chat.scheduler_at("two") == 1
    return chat, run


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def assert_undisturbed(pair, chat, run):
    assert len(pair.client.ring().members) == 2
    chat.release("two")
    assert (chat.finish(run).attempt, len(chat.notes("two"))) == (1, 1)


def test_a_cut_link_causes_no_takeover(pair, held):
    spared = pair.log().count(SPARED)
    with pair.cut():
        until(lambda: pair.log().count(SPARED) > spared)
    assert_undisturbed(pair, *held)


def test_a_proxy_that_recycles_the_connections_of_a_scheduler_that_cannot_run_causes_none(pair, held):
    """A stopped process does even less than one whose GIL is held."""
    spared = pair.log().count(SPARED)
    pair.kill("scheduler", 1, signal.SIGSTOP)
    try:
        with pair.cut():
            pass
        until(lambda: pair.log().count(SPARED) > spared)
    finally:
        pair.kill("scheduler", 1, signal.SIGCONT)
    assert_undisturbed(pair, *held)


def test_a_scheduler_that_drains_with_its_port_closed_is_not_taken_for_dead(pair, held):
    (chat, run), retired = held, pair.kill("scheduler", 1, RETIRE_SIGNAL)
    until(lambda: not is_listening(pair.addresses[1]))
    for _ in range(3):
        heard = pair.log().count(HEARD)
        with pair.cut():
            pass
        # The judge is late, as on a busy machine, so the beat that follows a reconnection is old by then.
        time.sleep(0.3)
        pair.kill("scheduler", 0, signal.SIGSTOP)
        time.sleep(0.6)
        pair.kill("scheduler", 0, signal.SIGCONT)
        until(lambda heard=heard: pair.log().count(HEARD) > heard or run.get().attempt > 1)
        assert run.get().attempt == 1
    chat.release("two")
    assert (chat.finish(run).attempt, len(chat.notes("two"))) == (1, 1)
    until(lambda: pair.processes("scheduler")[1]["pid"] != retired and is_listening(pair.addresses[1]), timeout=60)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_restarts_of_state_cause_none(pair, held, how):
    for index in range(2):
        pair.restart("state", index, how)
    assert_undisturbed(pair, *held)


def test_a_dead_schedulers_runs_and_partitions_go_to_another_at_once(pair, held):
    chat, run = held
    with pair.kept_down(1):
        pair.kill("scheduler", 1)
        assert chat.scheduler_at("two", 2) == 0
        assert [member.name for member in pair.client.ring().members] == ["scheduler-0"]
        chat.release("two")
        assert chat.finish(run).attempt == 2
    until(lambda: len(pair.client.ring().members) == 2, timeout=60)


def test_with_no_other_scheduler_to_see_a_death_the_replacement_takes_over_at_once(pair, held):
    chat, run = held
    with pair.kept_down(0):
        pair.kill("scheduler", 0)
        pair.restart("scheduler", 1)
        chat.reach("two", 2)
    chat.release("two")
    assert chat.finish(run).attempt == 2
