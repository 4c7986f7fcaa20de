"""Replays recordings in a process of their own, which can be killed when a graph hangs, and can crash alone."""

import contextlib
import dataclasses
import faulthandler
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from stepwell._config import load_settings
from stepwell._config.project import load_env
from stepwell.errors import ConfigError
from stepwell.testing._replay import Replay

_LOAD_SECONDS = 300.0
_OUTPUT_BYTES = 2000
_LOADED = "loaded"


class ReplayFailed(Exception):
    """A replay gave no verdict. `cause` has none of the run's own values."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail


class ReplayProcess:
    """A process that loads some agents once, and replays one recording at a time. Only `kill` is thread-safe."""

    def __init__(self, config: Path, agents: Collection[str], ignore_prompts: bool) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        with theirs:
            # With -P, this folder's files hide no installed package, as in a scheduler.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,
            )
        self._pipe.send((config, list(agents), ignore_prompts))

    def replay(self, recording: bytes, timeout: float) -> Replay:
        """Raises ConfigError if the project does not load. After ReplayFailed, the process is of no further use."""
        self._output.truncate(0)
        with contextlib.suppress(ConnectionError):
            self._pipe.send_bytes(recording)
        try:
            reply = self._receive(max(timeout, _LOAD_SECONDS))
        except ReplayFailed as failure:
            raise ConfigError(f"the project did not load: {failure.cause}. {failure.detail}") from None
        if reply == _LOADED:
            reply = self._receive(timeout)
        if isinstance(reply, Replay):
            return reply
        raise reply

    def kill(self) -> None:
        """End the process, and whatever a graph has started from it."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.communicate()
        self._pipe.close()
        self._output.close()

    def _receive(self, timeout: float) -> Any:
        if not self._pipe.poll(timeout):
            raise ReplayFailed(f"The replay did not end within {timeout:g} s", self._last_output())
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self.kill()
            status = self._process.wait()
        how = f"the signal {-status}" if status < 0 else f"the status {status}"
        raise ReplayFailed(f"The replay's process ended with {how}", self._last_output())

    def _last_output(self) -> str:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
        return self._output.read(_OUTPUT_BYTES).decode(errors="replace").strip()


def serve(pipe: Connection) -> None:
    faulthandler.enable()
    threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A program that a graph starts must not hold the pipe open after a crash.
    os.set_inheritable(pipe.fileno(), False)
    config, agents, ignore_prompts = pipe.recv()
    load_env(settings := load_settings(config))
    rerun = importlib.import_module("stepwell_scheduler.replay.rerun").rerun
    load_agents = importlib.import_module("stepwell_scheduler.engine.agents").load_agents
    # It is empty until the agents have loaded, so that their modules can do what they do in a scheduler.
    refusals = importlib.import_module("stepwell_scheduler.engine.active_run").ON_STRAY_CALL

    def on_loaded() -> None:
        while agents:
            load_agents(settings, agents.pop())
        # A thread that a graph leaves behind must not reach a model or a tool between two replays.
        refusals[:] = [_refuse_late_call]
        pipe.send(_LOADED)

    while True:
        reply: Replay | Exception
        recording = pipe.recv_bytes()
        try:
            reply = dataclasses.replace(rerun(recording, "this", settings, ignore_prompts, on_loaded), output=None)
        except BaseException as error:
            reply = ReplayFailed(f"The replay failed with {type(error).__name__}", str(error))
            if isinstance(error, ConfigError) and not refusals:
                reply = ConfigError(str(error))
        pipe.send(reply)


def _refuse_late_call() -> NoReturn:
    raise RuntimeError("no model or tool can be called in a replay's process")


def _end_with_parent(stdin: int) -> None:
    os.read(stdin, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    # Under its own name, so that the parent can unpickle its classes.
    importlib.import_module("stepwell.testing._replay_process").serve(Connection(int(sys.argv[1])))
