"""A peer's servers: on loopback, in temporary folders, and stopped with the block that starts them."""

import asyncio
import contextlib
import signal
import socket
import subprocess
import time
from pathlib import Path

HOST = "127.0.0.1"
_START_SECONDS = 180
_STOP_SECONDS = 10


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextlib.asynccontextmanager
async def serving(command, folder, ready, **options):
    """The pid of a server, once `await ready()` is true."""
    log = Path(folder, f"{Path(command[0]).name}.log")
    with _process(command, folder, log, options) as server:
        deadline = time.monotonic() + _START_SECONDS
        while not await ready():
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start")
            await asyncio.sleep(0.1)
        yield server.pid


@contextlib.contextmanager
def _process(command, folder, log, options):
    with log.open("w") as output:
        words = list(map(str, command))
        server = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
    try:
        yield server
    except Exception as error:
        error.add_note(f"The end of {log.name}:\n{log.read_text(errors='replace')[-3000:]}")
        raise
    finally:
        server.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(_STOP_SECONDS)
        server.kill()
        server.wait()
