"""One supervised process."""

import collections
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO

from stepwell._concurrency.backoff import backoff
from stepwell._dev.forking import ForkedProcess, ForkServer
from stepwell._dev.output import Output
from stepwell.errors import ConfigError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8.0


@dataclass(frozen=True)
class Program:
    """Describes how to start one process, and how to tell that it is healthy."""

    service: str
    name: str
    command: list[str]
    address: str
    answers: Callable[[], bool]
    metrics: str | None = None
    env: Mapping[str, str] | None = None
    advice: str = "run it with `stepwell serve` to see all its output"
    restart_blocker: Callable[[], str | None] = lambda: None
    """Says why a restart would be of no use now."""


class Child:
    """Runs one program, relays its output, and restarts it with back-off when it dies."""

    def __init__(self, program: Program, group: int, output: Output, forks: ForkServer | None = None) -> None:
        """Only the first process comes from `forks`. One that follows a crash starts afresh, as in production."""
        self.program = program
        self.ready_pid: int | None = None
        """The last of its processes that became healthy."""
        self._group = group
        self._output = output
        self._last_lines: collections.deque[bytes] = collections.deque(maxlen=50)
        self._restart_at: float | None = None
        self._deaths = 0
        """How many of its processes have died since one was last healthy."""
        self._blocker: str | None = None
        self._is_awaited = False
        self._spawn(forks)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def started(self) -> bool:
        """Say whether the first process is healthy yet. Raises ConfigError if it has died."""
        self._is_awaited = self.ready_pid is None
        if not self.alive:
            raise ConfigError(self._cause_of_death())
        self._check_health()
        return self.ready_pid is not None

    def supervise(self) -> bool:
        """Take the next step towards a healthy process, and say whether a new one has just become healthy."""
        if self.alive:
            return self._check_health()
        if self._restart_at is None:
            self._output.say(f"{self.program.name} {self._ending()}; restarting it")
            failures = self._deaths
            pause = backoff(failures, first=_FIRST_PAUSE, longest=_LONGEST_PAUSE) if failures else 0
            self._restart_at, self._deaths = time.monotonic() + pause, failures + 1
        if time.monotonic() >= self._restart_at and not self._must_wait():
            self._restart_at = None
            self._spawn()
        return False

    def terminate(self, number: int = signal.SIGTERM) -> None:
        self._process.send_signal(number)
        # A suspended process would sit on the signal.
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._process.send_signal(signal.SIGKILL)
        self._process.wait()
        self._finish_reading()

    def _must_wait(self) -> bool:
        known, self._blocker = self._blocker, self.program.restart_blocker()
        if self._blocker != known:
            news = f"must wait: {self._blocker}" if self._blocker else "can start again"
            self._output.say(f"{self.program.name} {news}.")
        if self._blocker:
            self._restart_at = time.monotonic() + _FIRST_PAUSE
        return bool(self._blocker)

    def _spawn(self, forks: ForkServer | None = None) -> None:
        forked = forks.start(self.program.command, self.program.env or {}) if forks else None
        try:
            self._process: ForkedProcess | subprocess.Popen[bytes] = forked or subprocess.Popen(
                self.program.command,
                env=self.program.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=self._group,
            )
        except OSError as error:
            raise ConfigError(f"cannot run {self.program.command[0]}: {error.strerror}; install it again") from None
        self._reader = threading.Thread(target=self._relay, args=[self._process.stdout], daemon=True)
        self._reader.start()

    def _relay(self, lines: IO[bytes]) -> None:
        with lines:
            for line in lines:
                self._last_lines.append(line)
                # `started` raises this line, for its caller to show.
                if not (self._is_awaited and line.startswith(b"error: ")):
                    self._output.write(line)

    def _finish_reading(self) -> None:
        # A process that the child started can keep the pipe open.
        self._reader.join(timeout=1)

    def _check_health(self) -> bool:
        if self.ready_pid == self._process.pid or not self.program.answers():
            return False
        self.ready_pid, self._deaths, self._is_awaited = self._process.pid, 0, False
        return True

    def _ending(self) -> str:
        status = self._process.wait()
        return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"

    def _cause_of_death(self) -> str:
        self._finish_reading()
        lines = [text for line in list(self._last_lines) if (text := line.decode(errors="replace").strip())]
        if errors := [line for line in lines if line.startswith("error: ")]:
            return errors[-1].removeprefix("error: ")
        last_words = f" ({lines[-1]})" if lines else ""
        return f"{self.program.name} {self._ending()} while starting{last_words}; {self.program.advice}"
