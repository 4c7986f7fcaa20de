"""A whole Stepwell for a test."""

import contextlib
import json
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from signal import SIGINT, SIGKILL
from typing import Any, Self

from stepwell import Client, Tls
from stepwell._dev.data_dir import DATABASE, MANIFEST, SERVICES_SECRET
from stepwell._dev.group import owned_process_group
from stepwell._dev.services import STEPWELL
from stepwell.errors import ConfigError, InvalidArgument, Unavailable

_START_SECONDS = 90.0
_DRAIN_SECONDS = 5.0
_SECRET = "STEPWELL_AUTH__SECRET"


class Deployment:
    """Runs `stepwell dev` on free ports, in the folder of `config`, for the length of a `with` block.

    Data goes to a temporary folder unless `data_dir` is given, or `redis_url` and `database_url`. `env` adds to this
    process's environment. Entering the block raises ConfigError, with the cause, if Stepwell cannot start.

    With `auth`, or the project's own sign-in, every call needs a credential. `tls` is how its own clients connect, if
    the config turns TLS on. It serves edits of the project only with `reload`.
    """

    address: str
    """The first scheduler's host and port."""
    http: str
    """The URL of its HTTP API."""
    console: str
    """The console's URL."""
    client: Client
    """A client that is connected to the deployment."""
    api_key: str
    """With `auth`, the key of `client`: an operator's, of the tenant "default"."""
    redis_url: str
    """The URL of the Redis that the deployment uses."""
    database_url: str
    """The URL of its database."""

    def __init__(
        self,
        config: str | os.PathLike[str],
        *,
        data_dir: str | os.PathLike[str] | None = None,
        schedulers: int = 1,
        redis_url: str | None = None,
        database_url: str | None = None,
        env: Mapping[str, str] | None = None,
        auth: bool = False,
        tls: Tls | None = None,
        reload: bool = False,
    ) -> None:
        self._config = Path(config).absolute()
        self._data_dir = data_dir
        given = {"schedulers": schedulers, "redis-url": redis_url, "database-url": database_url}
        self._options = [f"--{name}={value}" for name, value in given.items() if value is not None]
        self._options += [] if reload else ["--no-reload"]
        self._given_redis_url, self._given_database_url = redis_url, database_url
        # A secret that is set in the developer's shell must not lock the tests out.
        self._env = {_SECRET: secrets.token_hex(32) if auth else "", **(env or {})}
        self._tls = tls
        self._log_file: Path | None = None
        self._final_log = ""

    def __enter__(self) -> Self:
        if not self._config.is_file():
            raise ConfigError(f"{self._config} is not a file; pass the path of a stepwell.toml or langgraph.json")
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stepwell-")))
            data_dir = Path(self._data_dir or scratch).absolute()
            self._manifest, self._log_file = data_dir / MANIFEST, scratch / "dev.log"
            options = [f"--config={self._config}", f"--data-dir={data_dir}", "--port=0", "--http-port=0"]
            self._dev = subprocess.Popen(
                [*STEPWELL, "dev", *options, *self._options],
                cwd=self._config.parent,
                env=os.environ | self._env,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(self._log_file.open("ab")),
                stderr=subprocess.STDOUT,
                process_group=stack.enter_context(owned_process_group()),
            )
            stack.callback(self._stop)
            # A dev.json alone could be that of another `stepwell dev`, or of a killed one.
            self._wait_until(lambda: "Stepwell is ready at" in self.log() and self._manifest.exists(), "Stepwell")
            places = json.loads(self._manifest.read_text())
            self.address, self.http, self.console = places["address"], places["http"], places["console"]
            self.redis_url = self._given_redis_url or f"redis://{self.processes('redis')[0]['address']}"
            self.database_url = self._given_database_url or f"sqlite:///{data_dir / DATABASE}"
            if not self._env[_SECRET] and (made := data_dir / SERVICES_SECRET).exists():
                self._env[_SECRET] = made.read_text()
            self.api_key = self.key(role="operator") if self._env[_SECRET] else ""
            self.client = stack.enter_context(Client(self.address, self.api_key, tls=self._tls))
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def key(self, *, tenant: str = "default", role: str = "caller", user: str | None = None) -> str:
        """Make an API key for a tenant, a role and perhaps a user, and return it. It has an effect only with `auth`."""
        with Client(self.address, self._env[_SECRET].partition(",")[0], tls=self._tls) as operator:
            return operator.create_key(tenant=tenant, role=role, user=user)[0]

    def processes(self, service: str | None = None) -> list[dict[str, Any]]:
        """Return each process's `service`, `pid`, `address` and `metrics`.

        A replacement takes the dead one's place in the list once it is healthy.
        """
        processes = json.loads(self._manifest.read_text())["processes"]
        return [process for process in processes if service in (None, process["service"])]

    def kill(self, service: str, index: int = 0, signal: int = SIGKILL) -> int:
        """Send a signal to a process, and return its pid. If it dies, it is replaced on the same ports."""
        try:
            pid: int = self.processes(service)[index]["pid"]
        except IndexError:
            running = ", ".join(process["service"] for process in self.processes())
            raise InvalidArgument(f"no {service!r} at index {index}; this deployment runs: {running}") from None
        os.kill(pid, signal)
        return pid

    def restart(self, service: str, index: int = 0, signal: int = SIGKILL) -> None:
        """Kill a process, and return once its replacement is healthy."""
        pid = self.kill(service, index, signal)
        self._wait_until(lambda: self.processes(service)[index]["pid"] != pid, f"the new {service}")

    def log(self) -> str:
        """Return all that the processes have printed so far."""
        return self._log_file.read_text(errors="replace") if self._log_file else self._final_log

    def _wait_until(self, ready: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self._dev.poll() is None:
            if ready():
                return
            if time.monotonic() > deadline:
                raise Unavailable(f"{what} was not ready after {_START_SECONDS:.0f} s; the log:\n{self.log()}")
            time.sleep(0.02)
        raise ConfigError(self.log().strip().removeprefix("error: "))

    def _stop(self) -> None:
        self._dev.terminate()
        try:
            self._dev.wait(_DRAIN_SECONDS)
        except subprocess.TimeoutExpired:
            self._dev.send_signal(SIGINT)
            self._dev.wait()
        self._final_log, self._log_file = self.log(), None
