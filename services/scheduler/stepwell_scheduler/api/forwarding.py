"""Other services' public RPCs, passed on to their owners so that a client needs one address."""

from typing import Any

import grpc

from stepwell._serving.batch_channel import PATIENCE, BatchChannel
from stepwell._serving.principal import Principal
from stepwell._wire.status import from_rpc_error
from stepwell.errors import Unavailable


class Forwarder:
    """A servicer with every method of a stub."""

    def __init__(self, stub_type: Any, channel: BatchChannel) -> None:
        self._stub = stub_type(channel.direct)
        self._peer = channel.peer

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._stub, name)

        async def forward(request: Any, caller: Principal) -> Any:
            try:
                return await method(request, timeout=None if name == "CallTool" else PATIENCE)
            except grpc.RpcError as error:
                cause = from_rpc_error(error, self._peer)
                raise Unavailable(str(cause)) if isinstance(cause, TimeoutError) else cause from None

        return forward
