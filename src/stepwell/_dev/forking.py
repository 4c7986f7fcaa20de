"""Starts services by forking a process that has done their imports, which take most of a start's time."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence


class ForkedProcess:
    """Is a child of a fork server, with the parts of `subprocess.Popen` that a supervisor needs."""

    def __init__(self, output: int, report: int) -> None:
        self.stdout = open(output, "rb")  # noqa: SIM115
        self._report = open(report, "rb", buffering=0)  # noqa: SIM115
        self._status: int | None = None
        self.pid = int(self._report.readline() or 0)
        """It is 0 if the server has died."""
        if not self.pid:
            self.stdout.close()
            self._report.close()

    def poll(self) -> int | None:
        return self.wait() if self._status is not None or select.select([self._report], [], [], 0)[0] else None

    def wait(self) -> int:
        if self._status is None:
            with self._report:
                line = self._report.readline()
            if not line:
                # With its server dead, nothing would tell of this process's end.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
            self._status = int(line or -signal.SIGKILL)
        return self._status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


class ForkServer:
    """Owns a process that imports some modules, and then forks for each `python -m` command that it is given."""

    def __init__(self, modules: Sequence[str], env: Mapping[str, str], group: int) -> None:
        self._requests, theirs = socket.socketpair()
        command = [sys.executable, "-P", "-u", "-m", "stepwell._dev.fork_server", *modules]
        with theirs:
            self._process = subprocess.Popen(
                command,
                env=env,
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=group,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def start(self, command: Sequence[str], env: Mapping[str, str]) -> ForkedProcess | None:
        """Wait for the imports, and fork. Returns None if the server has died; an ordinary start then shows why."""
        (output, their_output), (report, their_report) = os.pipe(), os.pipe()
        with contextlib.suppress(OSError):
            socket.send_fds(self._requests, [b"\n"], [their_output, their_report])
            self._requests.sendall(json.dumps([command, dict(env)]).encode() + b"\n")
        os.close(their_output)
        os.close(their_report)
        process = ForkedProcess(output, report)
        return process if process.pid else None

    def close(self) -> None:
        """Let the server end when the last of its processes has."""
        self._requests.close()

    def kill(self) -> None:
        self.close()
        self._process.kill()
        self._process.wait()
