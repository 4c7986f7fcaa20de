"""How one service calls another: over TLS if that is on, with the services' secret, and perhaps for a client."""

import functools
from collections.abc import Mapping
from typing import Any, Self, cast

import grpc
import orjson

from stepwell._auth.principal import Principal, Role
from stepwell._config import Settings
from stepwell._wire.channels import KEEPALIVE_SECONDS, channel_options
from stepwell._wire.tls import Tls, channel_credentials

CALLER_HEADER = "stepwell-caller-bin"
CLAIMS_HEADER = "stepwell-claims-bin"

Metadata = tuple[tuple[str, str | bytes], ...]


class Dialer:
    """Opens gRPC channels to other services, with this service's TLS files and secret."""

    def __init__(self, keepalive: float = KEEPALIVE_SECONDS, secret: str = "", tls: Tls | None = None) -> None:
        self._options = channel_options(keepalive)
        self._metadata: Metadata = (("authorization", f"Bearer {secret}"),) if secret else ()
        self._credentials = tls and channel_credentials(tls)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.keepalive, next(iter(settings.auth.secrets), ""), tls_of(settings))

    def channel(self, address: str, *, certified_as: str = "") -> grpc.aio.Channel:
        """Open an async channel.

        `certified_as` is the address to look for in the certificate, where a replica is called by its own.
        """
        return cast(grpc.aio.Channel, self._open(grpc.aio, address, certified_as))

    def blocking_channel(self, address: str) -> grpc.Channel:
        return cast(grpc.Channel, self._open(grpc, address, ""))

    def metadata_for(self, caller: Principal) -> Metadata:
        """Return the metadata with which a relayed public RPC is treated as the caller's own."""
        return *self._metadata, *caller_headers(caller).items()

    def _open(self, api: Any, address: str, certified_as: str) -> Any:
        if self._credentials:
            name = [("grpc.ssl_target_name_override", certified_as.removeprefix("dns:///"))] if certified_as else []
            channel = api.secure_channel(address, self._credentials, self._options + name)
        else:
            channel = api.insecure_channel(address, self._options)
        # gRPC's own call credentials need TLS, and an interceptor costs a task for each call.
        for kind in ("unary_unary", "unary_stream", "stream_stream") if self._metadata else ():
            setattr(channel, kind, functools.partial(self._signed, getattr(channel, kind)))
        return channel

    def _signed(self, make_method: Any, *args: Any, **options: Any) -> Any:
        return functools.partial(make_method(*args, **options), metadata=self._metadata)


def caller_headers(caller: Principal) -> dict[str, bytes]:
    who = orjson.dumps([caller.tenant, caller.user, caller.role, caller.from_graph, caller.key_id, caller.permitted])
    return {CALLER_HEADER: who} | ({CLAIMS_HEADER: caller.claims_json.encode()} if caller.claims_json else {})


def caller_in(headers: Mapping[str, bytes]) -> Principal:
    """Read what `caller_headers` has written. Only a service's word for it can be trusted."""
    tenant, user, role, from_graph, key_id, permitted = orjson.loads(headers[CALLER_HEADER])
    return Principal(
        tenant,
        user,
        Role(role),
        relayed=True,
        claims_json=headers.get(CLAIMS_HEADER, b"").decode(),
        from_graph=from_graph,
        key_id=key_id,
        permitted=permitted,
    )


def tls_of(settings: Settings) -> Tls | None:
    files = settings.tls.ca, settings.tls.cert, settings.tls.key
    return Tls(*(file and settings.root / file.expanduser() for file in files)) if settings.tls.cert else None
