"""Where a client connects when it is not told."""

import json
import os
from pathlib import Path

from stepwell.errors import ConfigError

DEFAULT_ADDRESS = "127.0.0.1:50051"
_DEV_FILE = Path(".stepwell/dev.json")


def find_address(given: str | None) -> str:
    address = (given or os.environ.get("STEPWELL_ADDRESS") or _dev_address() or DEFAULT_ADDRESS).strip()
    if address.isdigit() or address.lower().startswith(("http://", "https://", "grpc://")):
        raise ConfigError(f"{address!r} is not a gRPC address; write HOST:PORT, such as {DEFAULT_ADDRESS}")
    return address


def _dev_address() -> str | None:
    try:
        return str(json.loads(_DEV_FILE.read_bytes())["address"])
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError):
        raise ConfigError(f"cannot read an address from {_DEV_FILE}; delete it, or set STEPWELL_ADDRESS") from None
