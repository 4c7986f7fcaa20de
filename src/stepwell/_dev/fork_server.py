"""The program of a `ForkServer`: it imports some modules, and then forks on request.

Its standard input is a socket. The first line has the variables for the imports, as JSON. A request is a line of JSON,
with two pipes: one for the new process's output, and one to which this writes the process's pid and later its exit
status, a line each.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn


def _serve(requests: socket.socket) -> tuple[list[str], dict[str, str]]:
    """Return only in a new process, with its command and its variables."""
    reports: dict[int, int] = {}
    ended, wake_up = socket.socketpair()
    wake_up.setblocking(False)
    signal.set_wakeup_fd(wake_up.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    awaited = [ended, requests]
    # Only a parent can learn an exit status, so this outlasts its last process.
    while reports or requests in awaited:
        if ended in select.select(awaited, [], [])[0]:
            ended.recv(4096)
            _reap(reports)
            continue
        marker, pipes, _, _ = socket.recv_fds(requests, 1, 2)
        if not marker:
            awaited.remove(requests)
            continue
        with requests.makefile("rb") as lines:
            command, env = json.loads(lines.readline())
        output, report = pipes
        if pid := os.fork():
            os.close(output)
            reports[pid] = report
            _tell(report, pid)
            continue
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for descriptor in (1, 2):
            os.dup2(output, descriptor)
        for descriptor in (output, report, *reports.values(), ended.detach(), wake_up.detach(), requests.detach()):
            os.close(descriptor)
        return command, env
    os._exit(0)


def _reap(reports: dict[int, int]) -> None:
    for pid in list(reports):
        has_ended, status = os.waitpid(pid, os.WNOHANG)
        if has_ended:
            _tell(reports[pid], os.waitstatus_to_exitcode(status))
            os.close(reports.pop(pid))


def _tell(report: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(report, b"%d\n" % number)


def _run(command: list[str], env: Mapping[str, str], inherited: Mapping[str, str]) -> None:
    """Do what `python -m` would. A variable that a library has set while it was imported stays."""
    for name in inherited.keys() - env.keys():
        os.environ.pop(name, None)
    os.environ.update(env)
    sys.stdout = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.orig_argv, sys.argv = command, command[command.index("-m") + 1 :]
    # It may have been imported for its classes, and runpy would warn of that.
    sys.modules.pop(sys.argv[0], None)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def main(modules: Sequence[str]) -> NoReturn:
    requests = socket.socket(fileno=os.dup(0))
    # A buffer would swallow the first request.
    with requests.makefile("rb", buffering=0) as lines:
        inherited = json.loads(lines.readline() or "{}") | dict(os.environ)
    os.environ.update(inherited)
    with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
        for descriptor in (0, 1, 2):
            os.dup2(nothing.fileno(), descriptor)
    # Its processes would be killed at its end, with no time to drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gc.disable()
    for name in modules:
        importlib.import_module(name)
    # A collection in a new process would otherwise touch, and so copy, every page.
    gc.freeze()
    gc.enable()
    _run(*_serve(requests), inherited)
    sys.exit()


if __name__ == "__main__":
    main(sys.argv[1:])
