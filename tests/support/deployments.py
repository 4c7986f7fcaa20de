"""Two quick ways to run the four real services, against a real Redis. Both are used like a `Deployment`.

docs/internals/tests.md says which kind suits which test.
"""

import asyncio
import contextlib
import importlib
import os
import secrets
import signal
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import psutil
import pytest
import uvloop

from stepwell import Client
from stepwell._config import load_settings
from stepwell._dev.group import owned_process_group
from stepwell._dev.ports import HOST, Ports
from stepwell._dev.services import STEPWELL, Stores
from stepwell._serving.host import Host
from tests.support.fork_server import fork_server
from tests.support.isolation import logging_to, project_imports_undone, scheduler_globals_undone
from tests.support.programs import service_programs
from tests.support.redis import redis_server
from tests.support.sql import sqlite_in
from tests.support.waiting import until

_SECRET = "STEPWELL_AUTH__SECRET"
_START_SECONDS = 90
# Tests read the append-only file for all that was ever stored. None kills this Redis, so it need not sync.
_REDIS_OPTIONS = ("--appendonly", "yes", "--appendfsync", "no")


@pytest.fixture(scope="module")
def deployment_class(request):
    """What a folder's shared fixture starts for this module: processes only under `pytest.mark.processes(why)`."""
    return ForkedDeployment if request.node.get_closest_marker("processes") else InProcessDeployment


class _LocalDeployment:
    """Gives the services the ports and variables that `stepwell dev` would. A subclass starts them."""

    def __init__(self, config, *, schedulers=1, redis_url=None, database_url=None, env=None, auth=False, tls=None):
        self._config = Path(config).absolute()
        self._schedulers = schedulers
        self.redis_url = redis_url
        self.database_url = database_url
        self._env = {
            _SECRET: secrets.token_hex(32) if auth else "",
            "STEPWELL_SECRETS_KEY": secrets.token_urlsafe(),
            **(env or {}),
        }
        self._tls = tls

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stepwell-")))
            self._log_file = scratch / "services.log"
            self._log_file.touch()
            stack.callback(self._keep_log)
            self.redis_url = self.redis_url or stack.enter_context(redis_server(scratch, *_REDIS_OPTIONS))
            self.database_url = self.database_url or sqlite_in(scratch)
            self._start(self._plan(stack.enter_context(Ports())), stack)
            self.api_key = self.key(role="operator") if self._env[_SECRET] else ""
            self.client = stack.enter_context(Client(self.address, self.api_key, tls=self._tls))
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._resources.close()

    def key(self, *, tenant="default", role="caller", user=None):
        with Client(self.address, self._env[_SECRET], tls=self._tls) as operator:
            return operator.create_key(tenant=tenant, role=role, user=user)[0]

    def log(self):
        return self._log_file.read_text(errors="replace") if self._log_file else self._final_log

    def _keep_log(self):
        self._final_log, self._log_file = self.log(), None

    def _plan(self, ports):
        schedulers, console = [(ports.pick(), ports.pick()) for _ in range(self._schedulers)], ports.pick()
        origin = f"{'https' if self._tls else 'http'}://{HOST}"
        self.addresses = [f"{HOST}:{port}" for port, _ in schedulers]
        self.http_urls = [f"{origin}:{port}" for _, port in schedulers]
        self.address, self.http, self.console = self.addresses[0], self.http_urls[0], f"{origin}:{console}"
        stores = Stores(self.redis_url, self.database_url)
        return service_programs(self._config, stores, schedulers, self.http, console, ports)

    def _start(self, programs, stack):
        """Return once all are healthy, and leave their stop to the stack."""
        raise NotImplementedError


class InProcessDeployment(_LocalDeployment):
    """Runs the services on a thread of the test's own process, where a debugger and coverage see them.

    A scheduler keeps its project in the process's globals, so only one of these runs at a time, and its fixture's scope
    is at most a module. `log()` has what is logged, but not what is printed.
    """

    _is_running = False

    def _start(self, programs, stack):
        assert not InProcessDeployment._is_running, "one InProcessDeployment is running; make this a ForkedDeployment"
        stack.enter_context(mock.patch.object(InProcessDeployment, "_is_running", True))
        services = []
        # Each comes after those that it calls, and stops before them.
        for name in ("state", "toolgateway", "observer", "scheduler"):
            setup = importlib.import_module(f"stepwell_{name}.service").setup
            services += [(setup, self._settings(one), one.command) for one in programs if one.service == name]

        stack.enter_context(project_imports_undone())
        stack.enter_context(scheduler_globals_undone())
        stack.enter_context(logging_to(stack.enter_context(self._log_file.open("a")), services[0][1]))
        # Stepwell's own variables are in the settings by now, and would also reach whatever else the test starts.
        env = programs[0].env | self._env
        os.environ.update({name: value for name, value in env.items() if not name.startswith("STEPWELL_")})

        started, stopping, ended = Future(), Future(), Future()

        def run():
            try:
                ended.set_result(uvloop.run(self._serve(services, started, stopping)))
            except BaseException as error:
                (ended if started.done() else started).set_exception(error)

        threading.Thread(target=run, name="services", daemon=True).start()
        try:
            started.result(_START_SECONDS)
            stack.callback(ended.result, _START_SECONDS)
        finally:
            stack.callback(stopping.set_result, None)

    def _settings(self, program):
        # A run that a test leaves behind need not be waited for.
        variables = {**os.environ, **program.env, "STEPWELL_SCHEDULER__GRACE": "1s", **self._env}
        with mock.patch.object(os, "environ", variables):
            return load_settings(self._config)

    async def _serve(self, services, started, stopping):
        async with contextlib.AsyncExitStack() as stack:
            for setup, settings, command in services:
                flags = dict(word.split("=", 1) for word in command if word.startswith("--"))
                host = Host(settings, HOST, int(flags["--port"]), int(flags["--http-port"]))
                await stack.enter_async_context(host.running(setup))
            started.set_result(None)
            await asyncio.wrap_future(stopping)


class ForkedDeployment(_LocalDeployment):
    """Runs each service as `stepwell serve` in a process of its own, and replaces any that dies.

    The block's end kills them, with no drain.
    """

    def processes(self, service=None):
        """A replacement takes the dead one's place once it is healthy. Redis is not among them."""
        return [one.describe() for one in self._services if service in (None, one.program.service)]

    def kill(self, service, index=0, signal=signal.SIGKILL):
        os.kill(pid := self.processes(service)[index]["pid"], signal)
        return pid

    def restart(self, service, index=0, signal=signal.SIGKILL):
        pid = self.kill(service, index, signal)
        until(lambda: self.processes(service)[index]["pid"] != pid, _START_SECONDS)

    def _start(self, programs, stack):
        place = {
            "cwd": self._config.parent,
            "stdout": self._log_file,
            "group": stack.enter_context(owned_process_group()),
        }
        self._services = [_ForkedService(one, env=one.env | self._env, **place) for one in programs]

        def all_are_healthy():
            for one in self._services:
                assert one.is_alive(), f"{one.program.name} died while starting:\n{self.log()}"
            return all(one.check_health() for one in self._services)

        until(all_are_healthy, _START_SECONDS)
        stopping = threading.Event()
        (supervisor := threading.Thread(target=self._supervise, args=[stopping], daemon=True)).start()
        stack.callback(supervisor.join)
        stack.callback(stopping.set)

    def _supervise(self, stopping):
        while not stopping.wait(0.05):
            for one in self._services:
                if one.is_alive():
                    one.check_health()
                else:
                    one.start()


class _ForkedService:
    """One service of a ForkedDeployment, through all its processes."""

    def __init__(self, program, **place):
        self.program = program
        self._place = place
        self._starts = 0
        self._healthy_pid = None
        self.start()

    def start(self):
        # From the other server each time, or a recovery that depends on the order of a set would always pass.
        self._pid = fork_server(self._starts % 2).start(self.program.command[len(STEPWELL) :], **self._place)
        self._starts += 1

    def is_alive(self):
        return psutil.pid_exists(self._pid)

    def check_health(self):
        if self._healthy_pid != self._pid and self.program.answers():
            self._healthy_pid = self._pid
        return self._healthy_pid == self._pid

    def describe(self):
        program = self.program
        return {
            "service": program.service,
            "pid": self._healthy_pid,
            "address": program.address,
            "metrics": program.metrics,
        }
