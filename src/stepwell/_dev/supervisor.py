"""Starts children, keeps them running, and stops them in order."""

import contextlib
import signal
import time
from collections.abc import Callable, Sequence

from stepwell._dev.child import Child, Program
from stepwell._dev.data_dir import MANIFEST
from stepwell._dev.forking import ForkServer
from stepwell._dev.output import Output
from stepwell._wire.lifecycle import RETIRE_SIGNAL

_TICK = 0.05
_SLOW_START = 45.0
_STOP_SECONDS = 10.0
_STOP_ORDER = {"scheduler": 0, "observer": 1, "toolgateway": 1, "state": 2, "redis": 3}
"""Each service goes before those that it calls, so that a scheduler can hand its runs back."""


class Supervisor:
    """Starts, restarts, retires and stops a deployment's processes.

    The first SIGINT or SIGTERM ends `wait_for` and `supervise`, and the second ends `stop`.
    """

    def __init__(self, group: int, output: Output) -> None:
        self._group = group
        self._output = output
        self._children: dict[Child, contextlib.ExitStack] = {}
        """Every child, with what it holds until it has ended for good."""
        self._kept: list[Child] = []
        """The children that are restarted when they die."""
        self._retired: list[Child] = []
        self._callers: dict[Child, list[Child]] = {}
        """For each retired child that has not had its signal yet, the children that must end first."""
        self._publish: Callable[[], None] | None = None
        self._is_published = self._has_complained = False
        self._signals = 0
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._count_signal)

    def add(self, program: Program, forks: ForkServer | None = None, held: contextlib.ExitStack | None = None) -> Child:
        child = Child(program, self._group, self._output, forks)
        self._children[child] = held or contextlib.ExitStack()
        return child

    def wait_for(self, children: Sequence[Child], give_up: Callable[[], bool] = lambda: False) -> bool:
        """Say whether new children all became healthy; if so, keep them running. Raises ConfigError if one dies."""
        slow_at = time.monotonic() + _SLOW_START
        while not self._signals and not give_up():
            if not (waiting := [child.program.name for child in children if not child.started()]):
                self._kept += children
                return True
            if time.monotonic() > slow_at:
                self._output.release()
                self._output.say(f"Still waiting for {', '.join(waiting)} to start.")
                slow_at += _SLOW_START
            if self._publish:
                self._tend()
            time.sleep(_TICK / 2)
        return False

    def retire(self, children: Sequence[Child], *, have_served: bool) -> None:
        """Let children finish their work and end, each once no retired child that may call it is left."""
        self._kept = [child for child in self._kept if child not in children]
        others = [*children, *(self._retired if have_served else ())]
        self._retired += children
        for child in children:
            self._callers[child] = [other for other in others if _stop_rank(other) < _stop_rank(child)]
        self._dismiss()

    def supervise(self, publish: Callable[[], None], step: Callable[[], None]) -> None:
        """Restart the children that die, and call `step` now and then, until a signal comes.

        This calls `publish` now and after each restart, and again for as long as it raises OSError.
        """
        self._publish = publish
        while not self._signals:
            self._tend()
            step()
            time.sleep(_TICK / 2)

    def publish(self) -> None:
        try:
            if self._publish:
                self._publish()
            self._is_published, self._has_complained = True, False
        except OSError as error:
            if not self._has_complained:
                self._output.say(f"Cannot write {MANIFEST}: {error.strerror}. Trying until it works.")
            self._is_published, self._has_complained = False, True

    def stop(self, grace: float) -> None:
        for rank in sorted(set(_STOP_ORDER.values())):
            children = [child for child in self._children if _stop_rank(child) == rank]
            deadline = time.monotonic() + _STOP_SECONDS + (grace if rank == _STOP_ORDER["scheduler"] else 0)
            for child in children:
                child.terminate()
            while any(child.alive for child in children) and self._signals < 2 and time.monotonic() < deadline:
                time.sleep(_TICK / 5)
            for child in children:
                child.kill()

    def kill(self) -> None:
        for child, held in self._children.items():
            child.kill()
            held.close()

    def _tend(self) -> None:
        restarted = [child for child in self._kept if child.supervise()]
        if restarted or not self._is_published:
            self.publish()
        self._dismiss()

    def _dismiss(self) -> None:
        for child in [child for child in self._retired if not child.alive]:
            self._retired.remove(child)
            self._children.pop(child).close()
        for child, callers in list(self._callers.items()):
            if not any(caller.alive for caller in callers):
                del self._callers[child]
                child.terminate(RETIRE_SIGNAL if child.program.service == "scheduler" else signal.SIGTERM)

    def _count_signal(self, *_: object) -> None:
        self._signals += 1


def _stop_rank(child: Child) -> int:
    return _STOP_ORDER[child.program.service]
