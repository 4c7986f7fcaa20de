"""Other services' public RPCs, passed on to their owners so that a client needs one address."""

import functools
from typing import Any

from stepwell._serving.batch_channel import DEFAULT_TIMEOUT_SECONDS, BatchChannel


class Forwarder:
    """A servicer that passes each of its RPCs on to another service."""

    def __init__(self, channel: BatchChannel) -> None:
        self._channel = channel

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._channel.relay, timeout=None if name == "CallTool" else DEFAULT_TIMEOUT_SECONDS)
