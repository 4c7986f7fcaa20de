"""Starts children, keeps them running, and stops them in order."""

import signal
import time
from collections.abc import Callable, Sequence

from stepwell._dev.child import Child, Program
from stepwell._dev.data_dir import MANIFEST
from stepwell._dev.output import Output

_TICK = 0.05
_SLOW_START = 45.0
_STOP_SECONDS = 10.0


class Supervisor:
    """Starts, restarts and stops a deployment's processes.

    The first SIGINT or SIGTERM ends `start` or `supervise`, and the second ends `stop`.
    """

    def __init__(self, group: int, output: Output) -> None:
        self.children: list[Child] = []
        self._group = group
        self._output = output
        self._signals = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._count_signal)

    def start(self, programs: Sequence[Program]) -> bool:
        """Start these side by side, and say whether all became healthy before a signal came."""
        slow_at = time.monotonic() + _SLOW_START
        for program in programs:
            self.children.append(Child(program, self._group, self._output))
        while not self._signals:
            if not (waiting := [child.program.name for child in self.children if not child.started()]):
                return True
            if time.monotonic() > slow_at:
                self._output.release()
                self._output.say(f"Still waiting for {', '.join(waiting)} to start.")
                slow_at += _SLOW_START
            time.sleep(_TICK)
        return False

    def supervise(self, publish: Callable[[], None]) -> None:
        """Restart the children that die, until a signal comes.

        This calls `publish` now and after each restart, and again for as long as it raises OSError.
        """
        stale, complained = True, False
        while not self._signals:
            for child in self.children:
                stale |= child.supervise()
            if stale:
                try:
                    publish()
                    stale = complained = False
                except OSError as error:
                    if not complained:
                        self._output.say(f"Cannot write {MANIFEST}: {error.strerror}. Trying until it works.")
                    complained = True
            time.sleep(_TICK)

    def stop(self, grace: float) -> None:
        """Stop the children.

        Each service goes before those that it calls, so that a scheduler can hand its runs back.
        """
        for services in (["scheduler"], ["observer", "toolgateway"], ["state"], ["redis"]):
            children = [child for child in self.children if child.program.service in services]
            deadline = time.monotonic() + _STOP_SECONDS + (grace if "scheduler" in services else 0)
            for child in children:
                child.terminate()
            while any(child.alive for child in children) and self._signals < 2 and time.monotonic() < deadline:
                time.sleep(_TICK / 5)
            for child in children:
                child.kill()

    def kill(self) -> None:
        for child in self.children:
            child.kill()

    def _count_signal(self, *_: object) -> None:
        self._signals += 1
