"""Runs containers as local processes.

`_local`, `_spell` and the stand-in for PostgreSQL's entrypoint are all that differs from what the manifests say.
"""

import contextlib
import dataclasses
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil

from stepwell._dev.group import owned_process_group
from tests.deploy import postgresql
from tests.deploy.files import ENTRYPOINT, IMAGE, own_environment, run
from tests.deploy.network import is_serving, network
from tests.support.postgresql import postgresql_program


@dataclasses.dataclass
class Container:
    hostnames: list[str]
    command: list[str]
    env: dict[str, str]
    mounts: dict[str, dict[str, str]]
    """The files of each mount path."""
    probes: list[dict]
    """As Kubernetes writes them."""
    address: str = ""
    process: subprocess.Popen | None = None

    @property
    def is_postgresql(self):
        return self.command[0] == "postgres"


class Runtime:
    def __init__(self, folder, postgresql_folder, containers, dns, group):
        self.containers = containers
        self.dns = dns
        self._folder = folder
        self._postgresql_folder = postgresql_folder
        self._group = group
        for container in containers.values():
            container.address = dns.new_address()
            for hostname in container.hostnames:
                dns.names[hostname].append(container.address)
            for path, files in container.mounts.items():
                (place := self._mount(container, path)).mkdir(parents=True)
                if container.is_postgresql and postgresql.USER:
                    shutil.chown(place, **postgresql.USER)
                for name, content in files.items():
                    (place / name).write_text(content)

    def start(self, workdir, *names):
        """Side by side, and return once all pass their probes."""
        self.launch(workdir, *names)
        self.wait_for_probes(*names)

    def launch(self, workdir, *names):
        for container in map(self.containers.get, names):
            options = self._spell(container, container.command) | {"cwd": workdir}
            if container.is_postgresql:
                postgresql.initialize(options["env"])
                options |= {"cwd": self._postgresql_folder, **postgresql.USER}
            with self._log(container).open("w") as log:
                container.process = subprocess.Popen(**options, stdout=log, stderr=log, process_group=self._group)

    def wait_for_probes(self, *names):
        deadline = time.monotonic() + 100
        for container in map(self.containers.get, names):
            while not all(self._passes(container, probe) for probe in container.probes):
                assert container.process.poll() is None, self._log(container).read_text()
                assert time.monotonic() < deadline, self._log(container).read_text()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    container.process.wait(0.5)

    def execute(self, name, *command, **options):
        container = self.containers[name]
        return run(**self._spell(container, command), cwd=self._folder, **options)

    def stop(self, *names):
        """Their exit statuses."""
        for name in names:
            self.containers[name].process.terminate()
        return {self.containers[name].process.wait(60) for name in names}

    @contextlib.contextmanager
    def frozen(self, name):
        self.containers[name].process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.containers[name].process.send_signal(signal.SIGCONT)

    def listening(self, name):
        links = psutil.Process(self.containers[name].process.pid).net_connections("tcp")
        return {link.laddr.port for link in links if link.status == psutil.CONN_LISTEN}

    def calls(self):
        """The caller, the callee and the port of each connection that is open between two containers."""
        names = {container.address: name for name, container in self.containers.items()}
        return {
            (caller, names[link.raddr.ip.removeprefix("::ffff:")], link.raddr.port)
            for caller, container in self.containers.items()
            if container.process
            for link in psutil.Process(container.process.pid).net_connections("tcp")
            if link.raddr and link.raddr.ip.removeprefix("::ffff:") in names
        }

    def _local(self, container, text):
        # A pod's own interfaces are one loopback address.
        text = re.sub(r"\b(0\.0\.0\.0|localhost)\b", container.address, text)
        if any(Path(text).is_relative_to(path) for path in container.mounts):
            return str(self._mount(container, text))
        # gRPC can be told which DNS server to ask. The stores' clients cannot, and get the address.
        if text.startswith(("redis://", "postgresql://")):
            text = re.sub(r"(?<==)/[^&]+", lambda path: self._local(container, path[0]), text)
            return re.sub(r"(?<=@)[a-z-]+(?=:)", lambda name: self.dns.names[name[0]][0], text)
        return self.dns.target(text) if re.fullmatch(r"[a-z-]+:\d+", text) else text

    def _spell(self, container, command):
        # The image's programs are those of this environment, less tini.
        words = command[2:] if list(command[:2]) == ENTRYPOINT[:2] == ["tini", "--"] else command
        if container.is_postgresql:
            words = [str(postgresql_program(words[0])), *words[1:]]
        env = dict([IMAGE["ENV"].split("=")]) | {name: self._local(container, it) for name, it in container.env.items()}
        return {"args": [self._local(container, word) for word in words], "env": own_environment(self._folder) | env}

    def _passes(self, container, probe):
        if "grpc" in probe:
            return is_serving(f"{container.address}:{probe['grpc']['port']}", probe["grpc"].get("service", ""))
        return run(**self._spell(container, probe["exec"]["command"]), check=False).returncode == 0

    def _mount(self, container, path):
        folder = self._postgresql_folder if container.is_postgresql else self._folder
        return folder / container.address / Path(path).relative_to("/")

    def _log(self, container):
        return self._folder / f"{container.address}.log"


@contextlib.contextmanager
def runtime(folder, containers):
    with network() as dns, owned_process_group() as group, postgresql.server_folder() as postgresql_folder:
        try:
            yield Runtime(folder, postgresql_folder, containers, dns, group)
        finally:
            for container in containers.values():
                if container.process:
                    # A killed PostgreSQL would leave its shared memory behind.
                    container.process.send_signal(signal.SIGQUIT if container.is_postgresql else signal.SIGKILL)
                    container.process.wait()
