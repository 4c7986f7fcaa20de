"""Starts `stepwell` commands by forking a process that has done their imports, which take most of a start's time.

This file is both that process's program and the test's way to it.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil

from stepwell._dev.group import owned_process_group

_PRELOADED = (
    "stepwell._cli",
    "stepwell._serving.process",
    "stepwell._serving.http",
    "stepwell_state.service",
    "stepwell_toolgateway.service",
    "stepwell_observer.service",
    "stepwell_scheduler.service",
    "langchain.agents",
    "langchain_openai",
    "openai.resources",
    "langchain_anthropic",
    "deepagents",
)
# Libraries read variables as they are imported, so these are taken before any test has changed them.
_ENVIRONMENT = dict(os.environ)


class ForkServer:
    """A process that forks on request, until its standard input closes. Thread-safe."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([sys.executable, "-P", __file__], env=_ENVIRONMENT, process_group=0, **pipes)
        self._lock = threading.Lock()

    def start(self, words, *, cwd, env, group, stdout, stderr=None, status=None):
        """Start `stepwell WORDS` in a process group, and return its pid. The last three name files to append to.

        With `status`, the pid is that of a parent, which writes the command's exit status there.
        """
        request = [words, cwd, env, group, stdout, stderr or stdout, status]
        with self._lock:
            print(json.dumps(request, default=str), file=self._process.stdin, flush=True)
            reply = self._process.stdout.readline()
        assert reply, f"the fork server exited with status {self._process.wait()}; see its standard error"
        return int(reply)

    def close(self):
        self._process.communicate()


@functools.cache
def fork_server(number):
    """Forks of one server have the same hash seed and memory addresses, and forks of two servers do not."""
    atexit.register((server := ForkServer()).close)
    return server


def run_forked(*words, cwd):
    """Like `subprocess.run` of `stepwell WORDS`, with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder, owned_process_group() as group:
        files = {name: Path(folder, name) for name in ("status", "stdout", "stderr")}
        pid = fork_server(0).start(words, cwd=cwd, env=dict(os.environ), group=group, **files)
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(pid).wait()
        status, stdout, stderr = (file.read_text() for file in files.values())
    return subprocess.CompletedProcess(words, int(status), stdout, stderr)


def _serve():
    """Returns only in a child, with its request."""
    gc.disable()
    for name in _PRELOADED:
        importlib.import_module(name)
    # A collection in a child would otherwise touch, and so copy, every page.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, _reap)
    for line in sys.stdin:
        if not (pid := os.fork()):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return json.loads(line)
        print(pid, flush=True)
    os._exit(0)


def _reap(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _run(words, cwd, env, group, stdout, stderr, status):
    os.setpgid(0, group)
    for descriptor, (path, mode) in enumerate([(os.devnull, "r"), (stdout, "a"), (stderr, "a")]):
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), descriptor)
    if status and (pid := os.fork()):
        Path(status).write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        os._exit(0)
    sys.stdout.reconfigure(write_through=True)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["stepwell", *words]
    importlib.import_module("stepwell._cli").main()


if __name__ == "__main__":
    _run(*_serve())
