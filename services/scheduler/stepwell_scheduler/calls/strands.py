"""Names the asyncio tasks and the work on threads that a node starts, in the same way each time that it runs.

Equal calls on two strands may reach the model in either order, and each must be replayed its own reply. A strand is
known by the code that starts it, so one that a library starts only now and then does not renumber the others.
"""

import itertools
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

from stepwell_scheduler.calls.call import CURRENT_CALL
from stepwell_scheduler.calls.model_call import ModelCall

_FRAMES = 10
"""So many reach from where a strand is started, through asyncio or a pool, to the code that wants it."""
_DEPTH = 32
"""A task that starts its own successor must not make a path without end."""

_Site = tuple[tuple[str, int], ...]

STRAND: ContextVar["Strand | None"] = ContextVar("stepwell_strand", default=None)


class Strand:
    """One try of a node, or something that it has started to run beside it. Thread-safe."""

    __slots__ = ("_counts", "path")

    def __init__(self, path: tuple[tuple[_Site, int], ...] = ()) -> None:
        self.path = path
        """For each start on the way from the node: where it was made, and how many that place had made before."""
        self._counts: dict[_Site, Iterator[int]] = {}

    def fork(self) -> "Strand":
        frame: FrameType | None = sys._getframe(3)
        frames: list[tuple[str, int]] = []
        while frame and len(frames) < _FRAMES:
            # Not `f_lasti`, which moves as the interpreter specialises the code.
            frames.append((frame.f_code.co_name, (frame.f_lineno or 0) - frame.f_code.co_firstlineno))
            frame = frame.f_back
        site = tuple(frames)
        return Strand((*self.path[-_DEPTH:], (site, next(self._counts.setdefault(site, itertools.count())))))


class _Thread(threading.local):
    """A pool's work often runs in a copy of its submitter's context, so its strand is kept on its thread."""

    inherited: Strand | None = None
    own: Strand | None = None


THREAD = _Thread()


def current_strand() -> Strand | None:
    strand = STRAND.get()
    return THREAD.own if strand is THREAD.inherited else strand


def new_strand() -> Strand | None:
    """Give the strand of work that is being started. A model's call starts some for each token, which needs none."""
    strand = current_strand()
    return None if strand is None or isinstance(CURRENT_CALL.get(), ModelCall) else strand.fork()
