"""The files of a TLS identity, as gRPC takes them."""

import codecs
import os
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from stepwell.errors import ConfigError

_File = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Tls:
    """Names the PEM files with which a client or a service uses TLS.

    Attributes:
        ca: The authority that signs the other side's certificate. By default the public authorities are trusted.
        cert: This side's own certificate, which a client needs only for mutual TLS.
        key: The private key of `cert`, with no password.
    """

    ca: _File = None
    cert: _File = None
    key: _File = None


def channel_credentials(tls: Tls) -> grpc.ChannelCredentials:
    ca, key, cert = _read_checked(tls)
    return grpc.ssl_channel_credentials(ca, key, cert)


def server_credentials(tls: Tls, *, mutual: bool) -> grpc.ServerCredentials:
    ca, key, cert = _read_checked(tls)
    return grpc.ssl_server_credentials([(key or b"", cert or b"")], ca if mutual else None, require_client_auth=mutual)


def _read_checked(tls: Tls) -> tuple[bytes | None, bytes | None, bytes | None]:
    """Read the files, and check that they fit together.

    Given a wrong file, gRPC would only fail to listen or to connect.
    """
    if (tls.cert is None) != (tls.key is None):
        raise ConfigError("TLS has only one of its cert and its key; give both")
    contents = _read("ca", tls.ca), _read("key", tls.key), _read("cert", tls.cert)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls.ca:
            context.load_verify_locations(tls.ca)
    except ssl.SSLError:
        raise ConfigError(f"the TLS ca {tls.ca} holds no certificate; give a PEM file") from None
    try:
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password="")
    except ssl.SSLError:
        raise ConfigError(
            f"the TLS cert {tls.cert} and key {tls.key} are no pair; give PEM files, with no password on the key"
        ) from None
    return contents


def _read(name: str, file: _File) -> bytes | None:
    try:
        return Path(file).read_bytes().removeprefix(codecs.BOM_UTF8) if file else None
    except OSError as error:
        raise ConfigError(f"cannot read the TLS {name} {file}: {error.strerror}; check the path") from None
