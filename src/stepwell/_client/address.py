"""Finds the address, the TLS files and the API key of a client that was not given them."""

import json
import os
import re
from pathlib import Path

from stepwell._wire.tls import Tls
from stepwell.errors import ConfigError, InvalidArgument

DEFAULT_ADDRESS = "127.0.0.1:50051"
TLS_PREFIX = "tls://"
_DEV_FILE = Path(".stepwell/dev.json")


def find_address(given: str | None) -> str:
    address = (given or os.environ.get("STEPWELL_ADDRESS") or _dev_address() or DEFAULT_ADDRESS).strip()
    address = re.sub(f"(?i)^{TLS_PREFIX}", TLS_PREFIX, address)
    if address.isdigit() or address.lower().startswith(("http://", "https://", "grpc://", "grpcs://")):
        raise ConfigError(
            f"{address!r} is not a gRPC address; write HOST:PORT, such as {DEFAULT_ADDRESS}, or tls://HOST:PORT"
        )
    return address


def find_tls(given: Tls | None, address: str) -> Tls | None:
    files = [os.environ.get(f"STEPWELL_TLS__{name}") or None for name in ("CA", "CERT", "KEY")]
    return given or (Tls(*files) if any(files) or address.startswith(TLS_PREFIX) else None)


def find_api_key(given: str | None) -> str:
    """Return the given key, or else STEPWELL_API_KEY.

    An empty key that was given stays empty, or a user's missing token would become the process's own key.
    """
    key = (os.environ.get("STEPWELL_API_KEY", "") if given is None else given).removeprefix("\ufeff").strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidArgument("api_key has a line break or a character outside ASCII; copy it again")
    return key


def _dev_address() -> str | None:
    try:
        return str(json.loads(_DEV_FILE.read_bytes())["address"])
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError):
        raise ConfigError(f"cannot read an address from {_DEV_FILE}; delete it, or set STEPWELL_ADDRESS") from None
