"""Starts services by forking a process that has done their imports, which take most of a start's time."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Iterable, Mapping, Sequence

from stepwell._dev import fork_server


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

    def __init__(self, pid: int, requests: socket.socket, variables: Mapping[str, str]) -> None:
        """A program that began with `variables` would obey a PYTHONPATH among them, and show them to `ps`."""
        self.pid = pid
        self._requests = requests
        self._has_ended = False
        with contextlib.suppress(OSError):
            requests.sendall(json.dumps(dict(variables)).encode() + b"\n")

    @classmethod
    def spawn(cls, modules: Sequence[str], variables: Mapping[str, str], group: int) -> "ForkServer":
        """Start one as a new program."""
        ours, theirs = socket.socketpair()
        command = [sys.executable, "-P", "-m", fork_server.__name__, *modules]
        with theirs:
            given = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
            pid = os.posix_spawn(sys.executable, command, os.environ, file_actions=given, setpgroup=group)
        return cls(pid, ours, variables)

    @classmethod
    def fork(cls, modules: Sequence[str], variables: Mapping[str, str], others: Iterable["ForkServer"]) -> "ForkServer":
        """Start one as a fork of this process, which saves it this one's imports.

        This process must have no thread, no gRPC channel and nothing to clean up, since services exit through here.
        """
        ours, theirs = socket.socketpair()
        if pid := os.fork():
            theirs.close()
            return cls(pid, ours, variables)
        with theirs:
            os.dup2(theirs.fileno(), 0)
        ours.close()
        for other in others:
            other.close()
        if not sys.flags.safe_path:
            del sys.path[0]
        return fork_server.main(modules)

    @property
    def alive(self) -> bool:
        self._has_ended = self._has_ended or bool(os.waitpid(self.pid, os.WNOHANG)[0])
        return not self._has_ended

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
        if self.alive:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self._has_ended = True
