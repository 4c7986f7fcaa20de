"""A process group that cannot outlive the process that made it."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence


@contextlib.contextmanager
def owned_process_group(hold: Sequence[int] = ()) -> Iterator[int]:
    """Yield the id of a new process group, all of which is killed when the block or this process ends, even by SIGKILL.

    The group's leader waits for the end of a pipe that only this process holds, and keeps the descriptors in `hold`
    open until then. A terminal's Ctrl-C does not reach the group, so its owner decides the order of a stop.
    """
    command = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, pass_fds=hold) as leader:
        yield leader.pid
