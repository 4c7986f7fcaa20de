"""Loopback ports that stay ours while the processes that use them start and restart."""

import contextlib
import random
import socket

from stepwell.errors import ConfigError

HOST = "127.0.0.1"
# Below the range that the kernel gives to outgoing connections, one of which could take a port during a restart.
_FREE_RANGE = range(20_000, 32_000)


class Ports(contextlib.ExitStack):
    """Reserves loopback ports for as long as it is open."""

    def claim(self, port: int, flag: str) -> int:
        """Reserve the port that the user asked for, or a free one for 0."""
        if not port:
            return self.pick()
        try:
            self._reserve(port)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (")[0].lower()
            raise ConfigError(
                f"cannot listen on {HOST}:{port}: {cause}; stop what uses it, or pass another {flag} (0 picks one)"
            ) from None
        return port

    def pick(self) -> int:
        for port in random.SystemRandom().sample(_FREE_RANGE, 200):
            with contextlib.suppress(OSError):
                self._reserve(port)
                return port
        raise ConfigError(f"found no port to listen on at {HOST}; check that the loopback interface is up")

    def _reserve(self, port: int) -> None:
        # The TCP port must stay free for a child. Its UDP twin tells another `stepwell dev` that it is spoken for.
        socket.create_server((HOST, port)).close()
        self.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, port))
